/** The last few minutes, placed along a chart's time axis. */

import type { Moment, Reading, State } from '../api/types';
import { append } from './collections';

export const LONGEST_SPAN_SECONDS = 300;
const SHORTEST_SPAN_SECONDS = 30;

export interface Point {
  /** From 0, at the left edge, to 100, which is now. */
  from: number;
  to: number;
  utilization: Reading;
  state?: State;
}

export interface History {
  gpus: Map<number, Point[]>;
  kernels: Map<string, Point[]>;
  spanSeconds: number;
}

/** Moments come each second. A gap longer than `gapSeconds` had no broker, and is left blank. */
export function toHistory(moments: Moment[], gapSeconds = 2.5): History {
  const now = moments.at(-1)?.time ?? 0;
  const known = now - (moments[0]?.time ?? 0);
  const spanSeconds = Math.min(Math.max(Math.round(known), SHORTEST_SPAN_SECONDS), LONGEST_SPAN_SECONDS);
  const place = (time: number) => Math.max(0, 100 - (100 * (now - time)) / spanSeconds);

  const history: History = { gpus: new Map(), kernels: new Map(), spanSeconds };
  let before = -Infinity;
  for (const { time, gpus, kernels } of moments) {
    const [from, to] = [place(time - before > gapSeconds ? time - 1 : before), place(time)];
    before = time;
    if (!to) continue;
    for (const [index, utilization] of gpus) append(history.gpus, index, { from, to, utilization });
    for (const [id, state, utilization] of kernels)
      append(history.kernels, id, { from, to, utilization, state });
  }
  return history;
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
