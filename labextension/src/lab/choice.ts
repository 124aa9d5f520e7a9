/** A notebook's choice, as in `model/config/choice.py`. */

import type { Kernel, KernelMessage } from '@jupyterlab/services';
import { PRIORITIES, type Priority } from '../api/types';

export const METADATA_KEY = 'gpushare';

export interface Choice {
  version: 1;
  gpu: string;
  mps: boolean;
  priority: Priority;
  memory?: string;
  compute?: number;
}

export interface Outcome {
  /** "late": CUDA has started. "skipped": the kernel did not get to it. */
  outcome: 'attached' | 'refused' | 'late' | 'skipped';
  text: string;
}

/** What can be shown of stored metadata, which may be anything. The kernel is what judges it. */
export function readChoice(stored: unknown): Choice {
  const { gpu, mps, priority, memory, compute } = Object(stored) as Record<string, unknown>;
  return {
    version: 1,
    gpu: typeof gpu === 'string' ? gpu : 'auto',
    mps: mps === true,
    priority: PRIORITIES.find(each => each === priority) ?? 'normal',
    memory: typeof memory === 'string' ? memory : undefined,
    compute: typeof compute === 'number' ? compute : undefined,
  };
}

export function summary({ gpu, mps, priority, memory }: Choice): string {
  const card = gpu === 'none' ? 'No GPU' : gpu === 'auto' ? 'Any GPU' : `GPU ${gpu.slice(0, 12)}`;
  return [card, mps && 'MPS', priority !== 'normal' && priority, memory?.slice(0, 12)]
    .filter(Boolean)
    .join(' · ');
}

/** The request is sent before this returns, so it goes ahead of any cell that is run afterwards. */
export async function attachNow(kernel: Kernel.IKernelConnection, choice: Choice): Promise<Outcome> {
  const module = "__import__('importlib').import_module('jupyter_gpushare.kernel.preset')";
  // A JSON string is a Python string too.
  const result = `${module}.apply_now(${JSON.stringify(JSON.stringify(choice))})`;
  const request = { code: '', silent: true, stop_on_error: false, user_expressions: { result } };
  let reply: KernelMessage.IExecuteReplyMsg;
  try {
    reply = await kernel.requestExecute(request).done;
  } catch {
    return { outcome: 'skipped', text: '' };
  }
  if (reply.content.status !== 'ok') return { outcome: 'skipped', text: '' };
  const answer = reply.content.user_expressions?.result as
    { data?: { 'application/json'?: Outcome }; evalue?: string } | undefined;
  const cure = 'It needs IPython, and jupyter-gpushare in its own environment.';
  const text = `This kernel cannot attach${answer?.evalue ? ` (${answer.evalue})` : ''}. ${cure}`;
  return answer?.data?.['application/json'] ?? { outcome: 'refused', text };
}
