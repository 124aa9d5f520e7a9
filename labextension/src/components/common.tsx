/** The small pieces that every section uses. */

import type { ComponentChildren } from 'preact';
import type { State } from '../api/types';
import { duration, STATE_LABELS } from './format';

export function Section(props: { title: string; children: ComponentChildren }) {
  return (
    <section class="gpushare-Section" aria-label={props.title}>
      <h3>{props.title}</h3>
      {props.children}
    </section>
  );
}

export function Fact(props: { label: string; hint?: string; children: ComponentChildren }) {
  return (
    <div class="gpushare-Fact" title={props.hint}>
      <dt>{props.label}</dt>
      <dd>{props.children}</dd>
    </div>
  );
}

export function Swatch({ colour }: { colour: string }) {
  return <span class="gpushare-Swatch" style={{ background: colour }} />;
}

export function StateBadge({ state }: { state: State }) {
  return (
    <span class="gpushare-State" data-state={state}>
      {STATE_LABELS[state]}
    </span>
  );
}

export function TimeAxis({ seconds }: { seconds: number }) {
  return (
    <div class="gpushare-Axis" aria-hidden="true">
      <span>{duration(seconds)} ago</span>
      <span>now</span>
    </div>
  );
}

export function Notice(props: { tone?: 'warning'; children: ComponentChildren }) {
  return (
    <p class="gpushare-Notice" data-tone={props.tone} role="status">
      {props.children}
    </p>
  );
}
