/** The whole status, as the panel and the widget both draw it. */

import type { Gpu, Snapshot } from '../api/types';
import { Card, type Share } from './card';
import { KernelRow, Outsiders, WaitingRow, type Controls } from './kernels';
import { Empty, Notice, Section } from './common';
import { toHistory } from './history';
import { kernelItems, type KernelItem } from './kernel-item';
import { Timeline } from './timeline';

export function Dashboard(props: { snapshot: Snapshot; controls?: Controls; isStale: boolean }) {
  const { snapshot, controls } = props;
  const { gpus, queue, problems } = snapshot.status;
  const history = toHistory(snapshot.moments);
  const inOrder = kernelItems(snapshot, history);
  const items = [...inOrder].sort((one, other) => Number(other.isOwn) - Number(one.isOwn));
  return (
    <div class="gpushare-Dashboard" data-stale={props.isStale}>
      {problems.map(problem => (
        <Notice key={problem} tone="warning">
          {problem}
        </Notice>
      ))}
      {!gpus.length && !items.length ? (
        <Empty>
          No GPU can be seen. <code>jupyter gpushare doctor</code> says why, and{' '}
          <code>jupyter gpushare demo --lab</code> works without one.
        </Empty>
      ) : (
        <div class="gpushare-Columns">
          <div>
            {gpus.map(gpu => (
              <Card key={gpu.uuid} gpu={gpu} shares={sharesOf(gpu, inOrder)} history={history} />
            ))}
            {items.length > 0 && <Timeline items={items} seconds={history.spanSeconds} />}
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
                <Empty>
                  No kernel is attached. Run <code>%gpushare attach</code>
                  {controls && ", or use the GPU button in a notebook's toolbar"}.
                </Empty>
              )}
            </Section>
            <Outsiders gpus={gpus} />
          </div>
        </div>
      )}
    </div>
  );
}

function sharesOf(gpu: Gpu, items: KernelItem[]): Share[] {
  return items
    .filter(({ kernel }) => kernel.gpus.includes(gpu.index))
    .map(({ kernel, ...item }) => ({ ...item, key: kernel.id, bytes: kernel.memory_by_gpu[gpu.index] ?? 0 }));
}
