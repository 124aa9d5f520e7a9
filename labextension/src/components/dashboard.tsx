/** The whole status, as the panel and the widget both draw it. */

import type { Snapshot } from '../api/types';
import { Card } from './card';
import { KernelRow, Outsiders, WaitingRow, type Controls } from './kernels';
import { Notice, Section } from './common';
import { toViewModel } from './view-model';
import { Timeline } from './timeline';

export function Dashboard(props: { snapshot: Snapshot; controls?: Controls; isStale: boolean }) {
  const { snapshot, controls } = props;
  const { gpus, queue, problems } = snapshot.status;
  const view = toViewModel(snapshot);
  const items = [...view.items].sort((one, other) => Number(other.isOwn) - Number(one.isOwn));
  return (
    <div class="gpushare-Dashboard" data-stale={props.isStale}>
      {problems.map(problem => (
        <Notice key={problem} tone="warning">
          {problem}
        </Notice>
      ))}
      {!gpus.length && !items.length ? (
        <p class="gpushare-Empty">
          No GPU can be seen. <code>jupyter gpushare doctor</code> says why, and{' '}
          <code>jupyter gpushare demo --lab</code> works without one.
        </p>
      ) : (
        <div class="gpushare-Columns">
          <div>
            {gpus.map(gpu => (
              <Card key={gpu.uuid} gpu={gpu} view={view} />
            ))}
            {items.length > 0 && <Timeline view={{ ...view, items }} />}
          </div>
          <div>
            {queue.length > 0 && (
              <Section title="Queue">
                <ol>
                  {queue.map(entry => (
                    <WaitingRow
                      key={entry.kernel}
                      entry={entry}
                      item={items.find(item => item.kernel.id === entry.kernel)}
                      controls={controls}
                    />
                  ))}
                </ol>
              </Section>
            )}
            <Section title="Kernels">
              {items.length ? (
                <ul>
                  {items.map(item => (
                    <KernelRow key={item.kernel.id} item={item} controls={controls} />
                  ))}
                </ul>
              ) : (
                <p class="gpushare-Empty">
                  No kernel is attached. Run <code>%gpushare attach</code>
                  {controls && ", or use the GPU button in a notebook's toolbar"}.
                </p>
              )}
            </Section>
            <Outsiders gpus={gpus} />
          </div>
        </div>
      )}
    </div>
  );
}
