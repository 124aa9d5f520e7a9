/** Readings as text, in the units of `model/values/sizes.py`. An unknown one is "n/a", never 0. */

import type { Gpu, Kernel, Reading, State } from '../api/types';

const GIB = 2 ** 30;

export const STATE_LABELS: Record<State, string> = {
  running: 'running',
  yielding: 'yielding',
  queued: 'waiting',
  parked: 'parked',
  idle: 'idle',
};

export function withUnit(value: Reading, unit: string): string {
  return value === null ? 'n/a' : `${Math.round(value)}${unit}`;
}

export function percent(value: Reading): string {
  return withUnit(value, '%');
}

export function size(bytes: Reading): string {
  if (bytes === null) return 'n/a';
  return bytes >= GIB ? `${(bytes / GIB).toFixed(1)} GiB` : `${Math.round(bytes / 2 ** 20)} MiB`;
}

export function duration(seconds: Reading): string {
  if (seconds === null) return 'n/a';
  const [minutes, rest] = [Math.floor(seconds / 60), Math.floor(seconds % 60)];
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  if (!minutes) return `${rest} s`;
  return rest && minutes < 10 ? `${minutes} min ${rest} s` : `${minutes} min`;
}

export function kernelName(kernel: Kernel): string {
  return kernel.notebook?.split('/').pop() || `${kernel.user}, PID ${kernel.pid}`;
}

export function gpuNumbers(kernel: Kernel): string {
  return kernel.gpus.length ? `GPU ${kernel.gpus.join(', ')}` : 'No GPU';
}

export function isSimulated(gpu: Gpu): boolean {
  return gpu.name.startsWith('Simulated');
}
