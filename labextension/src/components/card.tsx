/** One GPU: its memory stacked by kernel, and who kept it busy. */

import type { Gpu } from '../api/types';
import { Fact, TimeAxis } from './common';
import { segments, type KernelItem, type Point, type ViewModel } from './view-model';
import { isSimulated, percent, size, withUnit } from './format';

const CARD_BUSY = 'The share of time in which anything ran on the card. Each kernel has a figure of its own.';

export function Card({ gpu, view }: { gpu: Gpu; view: ViewModel }) {
  const items = view.items.filter(item => item.kernel.gpus.includes(gpu.index));
  const history = view.gpuHistories.get(gpu.index) ?? [];
  const limit = gpu.power_limit_watts === null ? undefined : `The limit is ${gpu.power_limit_watts} W`;
  return (
    <section class="gpushare-Card" aria-label={`GPU ${gpu.index}`}>
      <header title={gpu.uuid}>
        <h3>GPU {gpu.index}</h3>
        <span class={isSimulated(gpu) ? 'gpushare-Simulated' : 'gpushare-Model'}>{gpu.name}</span>
      </header>
      <dl class="gpushare-Headline">
        <Fact label="Memory">
          {size(gpu.memory_used)} <small>of {size(gpu.memory_total)}</small>
        </Fact>
      </dl>
      <MemoryStack gpu={gpu} items={items} />
      <dl class="gpushare-Headline">
        <Fact label="Card busy" hint={CARD_BUSY}>
          {percent(gpu.utilization)}
        </Fact>
      </dl>
      {history.length > 0 && (
        <>
          <svg class="gpushare-Chart" viewBox="0 0 100 100" preserveAspectRatio="none" role="img">
            <title>Utilisation over time: the card's in grey, and each kernel's in its colour</title>
            <path class="gpushare-Grid" d="M0 0H100M0 50H100" />
            <Curve points={history} colour="var(--gpushare-neutral)" />
            {items.map(item => (
              <Curve key={item.kernel.id} points={item.history} colour={item.colour} />
            ))}
          </svg>
          <TimeAxis seconds={view.spanSeconds} />
        </>
      )}
      <dl class="gpushare-Facts">
        <Fact label="Power" hint={limit}>
          {withUnit(gpu.power_watts, ' W')}
        </Fact>
        <Fact label="Temp.">{withUnit(gpu.temperature, ' °C')}</Fact>
        <Fact label="SM">{percent(gpu.sm_activity)}</Fact>
        <Fact label="Tensor">{percent(gpu.tensor_activity)}</Fact>
        <Fact label="DRAM">{percent(gpu.dram_activity)}</Fact>
      </dl>
    </section>
  );
}

function MemoryStack({ gpu, items }: { gpu: Gpu; items: KernelItem[] }) {
  const total = gpu.memory_total;
  if (!total) return null;
  const parts = items.map(({ kernel, name, colour }) => ({
    key: kernel.id,
    name,
    colour,
    bytes: kernel.memory_by_gpu[gpu.index] ?? 0,
  }));
  const rest = parts.reduce((left, part) => left - part.bytes, gpu.memory_used ?? 0);
  parts.push({ key: '', name: 'Other or unattributed', colour: 'var(--gpushare-neutral)', bytes: rest });
  const shown = parts.filter(part => part.bytes > 0);
  const describe = (part: (typeof parts)[number]) => `${part.name}: ${size(part.bytes)}`;
  return (
    <div class="gpushare-Stack" role="img" aria-label={shown.map(describe).join(', ') || 'No memory in use'}>
      {shown.map(part => (
        <span
          key={part.key}
          title={describe(part)}
          style={{ width: `${(100 * part.bytes) / total}%`, background: part.colour }}
        />
      ))}
    </div>
  );
}

/** An unknown reading leaves a gap. No line runs along zero, where it would hide the others. */
function Curve({ points, colour }: { points: Point[]; colour: string }) {
  let [line, area] = ['', ''];
  for (const segment of segments(points, point => point.utilization === null)) {
    const [first] = segment;
    if (!segment.some(point => point.utilization)) continue;
    let before = first.utilization ?? 0;
    const start = `M${first.from.toFixed(2)} ${100 - before}`;
    line += start;
    area += start;
    for (const { to, utilization } of segment) {
      const place = `${to.toFixed(2)} ${100 - (utilization ?? 0)}`;
      line += `${before || utilization ? 'L' : 'M'}${place}`;
      area += `L${place}`;
      before = utilization ?? 0;
    }
    area += `V100H${first.from.toFixed(2)}Z`;
  }
  return (
    <g style={{ color: colour }}>
      <path class="gpushare-Area" d={area} />
      <path class="gpushare-Line" d={line} />
    </g>
  );
}
