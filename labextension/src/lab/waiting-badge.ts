import type { CodeCell } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { QueueEntry } from '../api/types';

/** Marks the cell that a notebook's kernel has begun, while it waits in the queue. */
export class WaitingBadge {
  private request?: string;
  private marked?: HTMLElement;

  constructor(private panel: NotebookPanel) {
    // Under "Run All" every cell looks busy, but the kernel announces the one that it has reached.
    panel.sessionContext.iopubMessage.connect((_, message) => {
      if (message.header.msg_type !== 'execute_input') return;
      this.request = 'msg_id' in message.parent_header ? message.parent_header.msg_id : undefined;
    }, panel);
  }

  draw(entry?: QueueEntry): void {
    const cells = entry && this.request ? (this.panel.content.widgets as readonly CodeCell[]) : [];
    // A Markdown cell has no output area.
    const node = cells.find(cell => cell.outputArea?.future?.msg.header.msg_id === this.request)?.node;
    if (this.marked !== node) delete this.marked?.dataset.gpushareWaiting;
    if (node) node.dataset.gpushareWaiting = `Waiting for the GPU · place ${entry?.position}`;
    this.marked = node;
  }
}
