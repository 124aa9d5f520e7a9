/** Who ran, yielded, waited and was parked. */

import { STATES } from '../api/types';
import { Section, StateBadge, TimeAxis } from './common';
import { duration, STATE_LABELS } from './format';
import { segments, type Point } from './history';
import type { KernelItem } from './kernel-item';

export function Timeline({ items, seconds }: { items: KernelItem[]; seconds: number }) {
  return (
    <Section title="Timeline">
      <div class="gpushare-Timeline">
        {items.map(item => (
          <Lane key={item.kernel.id} item={item} seconds={seconds} />
        ))}
        <TimeAxis seconds={seconds} />
      </div>
      <div class="gpushare-Legend">
        {STATES.filter(state => state !== 'idle').map(state => (
          <StateBadge key={state} state={state} />
        ))}
      </div>
    </Section>
  );
}

/** A cell that reads a file, or sleeps, runs too. */
function isUnused(point: Point): boolean {
  return point.state === 'running' && point.utilization === 0;
}

function Lane({ item, seconds }: { item: KernelItem; seconds: number }) {
  const bars = segments(item.points, point => isUnused(point) || point.state).flatMap(segment => {
    const { from, state = 'idle' } = segment[0];
    const width = (segment.at(-1)?.to ?? from) - from;
    const unused = isUnused(segment[0]);
    const text = `${STATE_LABELS[state]}${unused ? ' without the GPU' : ''} for ${duration(Math.round((seconds * width) / 100))}`;
    return state === 'idle' ? [] : [{ from, width, state, unused, text }];
  });
  return (
    <>
      <span class="gpushare-Name" title={item.name}>
        {item.name.replace(/\.ipynb$/, '')}
      </span>
      <div class="gpushare-Lane" role="img" aria-label={`${item.name}: ${bars.at(-1)?.text ?? 'idle'}`}>
        {bars.map(({ from, width, state, unused, text }, index) => (
          <span
            key={index}
            data-state={state}
            data-unused={unused}
            title={text}
            style={{ left: `${from}%`, width: `${width}%` }}
          />
        ))}
      </div>
    </>
  );
}
