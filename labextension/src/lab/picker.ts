import { Dialog, Notification, showDialog } from '@jupyterlab/apputils';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { ToolbarButton } from '@jupyterlab/ui-components';
import { errorText } from '../components/format';
import { attachNow, METADATA_KEY, readChoice, summary, type Choice, type Outcome } from './choice';
import { ChoiceForm } from './choice-form';
import { gpuIcon } from './icon';
import type { Server } from './server';

const NOTICE = { autoClose: 8000 };
/** A page cannot always tell that a kernel is busy, as after a reload. */
const ATTACH_TIMEOUT_MS = 8000;

/** A notebook's toolbar button, and all that keeps its choice and its kernel in step. */
export class Picker {
  private button: ToolbarButton;
  private label = { icon: gpuIcon, label: 'GPU', tooltip: 'Choose the GPU for this notebook' };
  private isUnsaved = false;

  constructor(
    private panel: NotebookPanel,
    private server: Server,
  ) {
    const { context, sessionContext, toolbar } = panel;
    const onClick = () => void this.choose();
    this.button = new ToolbarButton(Object.assign(this.label, { onClick, className: 'gpushare-Picker' }));
    if (!toolbar.insertBefore('kernelName', 'gpushare', this.button))
      toolbar.addItem('gpushare', this.button);

    context.saveState.connect((_, state) => (this.isUnsaved &&= state !== 'completed'), panel);
    sessionContext.kernelChanged.connect(() => this.onNewKernel(), panel);
    void context.ready.then(() => {
      context.model.metadataChanged.connect((_, change) => {
        if (change.key === METADATA_KEY) this.onNewChoice();
      }, panel);
      // Even with no choice: the server may have one that was never saved.
      this.onNewChoice();
    });
  }

  async choose(): Promise<void> {
    let [choice, refusal] = [readChoice(this.stored), ''];
    const status = await this.server.status().catch(error => void (refusal = errorText(error)));
    do {
      const forget = Dialog.createButton({ label: 'Forget', accept: false, actions: ['forget'] });
      const { button, value } = await showDialog<Choice>({
        title: `GPU for ${this.panel.title.label}`,
        body: new ChoiceForm(status?.gpus ?? [], choice, refusal),
        focusNodeSelector: 'select',
        buttons: [
          Dialog.cancelButton(),
          ...(this.stored === undefined ? [] : [forget]),
          Dialog.okButton({ label: 'Apply' }),
        ],
      });
      if (button.actions.includes('forget')) return this.store(undefined);
      if (!button.accept || !value) return;
      choice = value;
      refusal = await this.apply(choice).catch(errorText);
    } while (refusal);
  }

  private get stored(): unknown {
    return this.panel.context.model.getMetadata(METADATA_KEY) as unknown;
  }

  private get kernel() {
    return this.panel.sessionContext.session?.kernel;
  }

  /** Gives the reason if it was refused, and then nothing has changed. */
  private async apply(choice: Choice): Promise<string> {
    const { kernel } = this;
    if (kernel) {
      // The server checks its form, even while the kernel is busy.
      await this.server.chooseForNextStart(kernel.id, choice);
      const timeout = kernel.status === 'busy' ? 0 : ATTACH_TIMEOUT_MS;
      const attached = attachNow(kernel, choice);
      const prompt = await Promise.race([attached, new Promise<void>(end => setTimeout(end, timeout))]);
      if (!prompt) {
        Notification.info('The choice of GPU will be applied as soon as the kernel is free.', NOTICE);
      } else if (prompt.outcome === 'refused') {
        this.tellServer();
        return prompt.text;
      }
      void attached.then(outcome => this.report(outcome));
    }
    this.store(choice);
    return '';
  }

  private async report({ outcome, text }: Outcome): Promise<void> {
    if (outcome === 'refused') Notification.error(text, { autoClose: false });
    if (outcome === 'skipped')
      Notification.info('The choice of GPU will be applied at the next start.', NOTICE);
    if (outcome !== 'late') return;
    const { button } = await showDialog({
      title: 'Restart the kernel to apply this?',
      body: `${text.split('\n')[0]} A restart loses all variables. The choice is kept either way.`,
      defaultButton: 0,
      buttons: [Dialog.cancelButton({ label: 'Later' }), Dialog.warnButton({ label: 'Restart' })],
    });
    if (button.accept) await this.panel.sessionContext.restartKernel();
  }

  private store(choice: Choice | undefined): void {
    const { context } = this.panel;
    // Saving must not write out edits of the user's that they may not want to keep.
    const canSave = !context.model.dirty && context.contentsModel?.writable;
    this.isUnsaved = true;
    if (choice) context.model.setMetadata(METADATA_KEY, JSON.parse(JSON.stringify(choice)));
    else context.model.deleteMetadata(METADATA_KEY);
    if (canSave) void context.save();
  }

  private onNewChoice(): void {
    this.label.label = this.stored === undefined ? 'GPU' : summary(readChoice(this.stored));
    this.button.update();
    this.tellServer();
  }

  private onNewKernel(): void {
    if (!this.kernel || !this.panel.context.isReady) return;
    this.tellServer();
    // The kernel has read the file, which does not have this yet.
    if (this.isUnsaved && this.stored !== undefined) {
      void attachNow(this.kernel, readChoice(this.stored)).then(outcome => this.report(outcome));
    }
  }

  private tellServer(): void {
    if (!this.kernel) return;
    this.server.chooseForNextStart(this.kernel.id, this.stored ?? null).catch(error => {
      if (this.stored === undefined) return;
      Notification.warning(`The choice of GPU in ${this.panel.title.label}: ${errorText(error)}`, NOTICE);
    });
  }
}
