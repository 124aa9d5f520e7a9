/** Says when someone turns to a notebook or console, or types in it, so that its kernel can wake early. */

import type { JupyterFrontEnd } from '@jupyterlab/application';
import type { ISessionContext } from '@jupyterlab/apputils';
import type { Widget } from '@lumino/widgets';
import type { Server } from './server';

const INTERVAL_MS = 2000;

export function sendHints(shell: JupyterFrontEnd.IShell, server: Server): void {
  let last = { kernel: '', time: 0 };

  const onEvent = ({ target }: Event) => {
    const widget: (Widget & { sessionContext?: ISessionContext }) | null = shell.currentWidget;
    const kernel = widget?.sessionContext?.session?.kernel?.id;
    const isElsewhere = target instanceof Element && !widget?.node.contains(target);
    if (!kernel || isElsewhere || document.hidden) return;
    if (server.stream.isCurrent && !server.rowOf(kernel)) return;
    if (kernel === last.kernel && performance.now() < last.time + INTERVAL_MS) return;
    last = { kernel, time: performance.now() };
    // Without the hint, the kernel wakes when its cell runs.
    server.hint(kernel).catch(() => undefined);
  };

  // Activating a tab moves the focus into it. An editor stops these events, so they are taken on the way down.
  for (const type of ['focusin', 'pointerdown', 'keydown']) window.addEventListener(type, onEvent, true);
  window.addEventListener('focus', onEvent);
  document.addEventListener('visibilitychange', onEvent);
}
