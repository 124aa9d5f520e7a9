/** A snapshot, rearranged for drawing. */

import type { Kernel, Snapshot, Reading, State } from '../api/types';
import { assignColours } from './colours';
import { kernelName } from './format';

const [SHORTEST_SPAN_SECONDS, LONGEST_SPAN_SECONDS] = [30, 300];
/** Moments come each second. A longer gap had no broker, and is left blank. */
const GAP_SECONDS = 2.5;

export interface Point {
  /** From 0, at the left edge, to 100, which is now. */
  from: number;
  to: number;
  utilization: Reading;
  state?: State;
}

export interface KernelItem {
  kernel: Kernel;
  name: string;
  colour: string;
  isOwn: boolean;
  history: Point[];
}

export interface ViewModel {
  items: KernelItem[];
  gpuHistories: Map<number, Point[]>;
  spanSeconds: number;
}

export function toViewModel({ status, moments, own }: Snapshot): ViewModel {
  const now = moments.at(-1)?.time ?? 0;
  const known = now - (moments[0]?.time ?? 0);
  const spanSeconds = Math.min(Math.max(Math.round(known), SHORTEST_SPAN_SECONDS), LONGEST_SPAN_SECONDS);
  const place = (time: number) => Math.max(0, 100 - (100 * (now - time)) / spanSeconds);

  const histories = new Map(status.kernels.map(kernel => [kernel.id, [] as Point[]]));
  const gpuHistories = new Map(status.gpus.map(gpu => [gpu.index, [] as Point[]]));
  let before = -Infinity;
  for (const { time, gpus, kernels } of moments) {
    const [from, to] = [place(time - before > GAP_SECONDS ? time - 1 : before), place(time)];
    before = time;
    if (!to) continue;
    for (const [index, utilization] of gpus) gpuHistories.get(index)?.push({ from, to, utilization });
    for (const [id, state, utilization] of kernels) histories.get(id)?.push({ from, to, utilization, state });
  }

  const colours = assignColours(status.kernels.map(kernel => kernel.id));
  const items = status.kernels.map(kernel => ({
    kernel,
    name: kernelName(kernel),
    colour: `var(--gpushare-colour-${colours.get(kernel.id)})`,
    isOwn: own.includes(kernel.id),
    history: histories.get(kernel.id) ?? [],
  }));
  return { items, gpuHistories, spanSeconds };
}

/** Splits points into segments that have no gap, and in which `key` stays the same. */
export function segments(points: Point[], key: (point: Point) => unknown): [Point, ...Point[]][] {
  const found: [Point, ...Point[]][] = [];
  for (const point of points) {
    const last = found.at(-1)?.at(-1);
    if (last?.to === point.from && key(last) === key(point)) found.at(-1)?.push(point);
    else found.push([point]);
  }
  return found;
}
