import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { ApiError } from '../api.ts';
import { refresh, useEvent } from '../hooks.ts';
import { words } from '../words/words.ts';
import { Notice } from './layout.tsx';
import { Text } from './text.tsx';

/** Resolves to what the operator is told. */
type Run = (form: FormData) => Promise<string>;

export interface Question {
  readonly title: string;
  readonly effect: string;
  /** What exactly will be acted on, and any fields. */
  readonly subject: ComponentChildren;
  readonly confirm: string;
  readonly isDestructive: boolean;
  readonly run: Run;
}

const OUTCOME_SHOWN_MS = 6000;

const changes = new EventTarget();
/** Held as it was asked. The page goes on changing behind it, and the answer must be to what was shown. */
let question: Question | undefined;
let outcome: { tone: 'good' | 'bad'; text: string } | undefined;
let outcomeTimer: number | undefined;

export function ask(next: Question | undefined): void {
  question = next;
  changes.dispatchEvent(new Event('change'));
}

/** For an action that needs no question. */
export async function perform(run: () => Promise<string>): Promise<void> {
  await run().then(
    (text) => tell({ tone: 'good', text }),
    (error: unknown) => tell({ tone: 'bad', text: failureText(error) }),
  );
  refresh();
}

/** The open question, and the outcome of the last action. */
export function Actions(): VNode {
  useEvent(changes, 'change');
  return (
    <>
      {question && <Confirmation {...question} />}
      <div class="toast" role="status">
        {outcome && (
          <Notice tone={outcome.tone}>
            <Text value={outcome.text} isWhole />
          </Notice>
        )}
      </div>
    </>
  );
}

function Confirmation({ title, effect, subject, confirm, isDestructive, run }: Question): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [isBusy, setBusy] = useState(false);
  const [failure, setFailure] = useState<string | undefined>(undefined);
  useLayoutEffect(() => dialog.current!.showModal(), []);

  async function submit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    const element = dialog.current!;
    setBusy(true);
    try {
      tell({ tone: 'good', text: await run(new FormData(event.target as HTMLFormElement)) });
      element.close();
    } catch (error) {
      if (element.open) setFailure(failureText(error));
      else tell({ tone: 'bad', text: failureText(error) });
    }
    setBusy(false);
    refresh();
  }

  return (
    <dialog ref={dialog} aria-label={title} onClose={() => ask(undefined)}>
      <form class="stack" onSubmit={(event) => void submit(event)}>
        <h2>{title}</h2>
        {subject}
        <p>{effect}</p>
        {failure && (
          <Notice tone="bad">
            <Text value={failure} isWhole />
          </Notice>
        )}
        <div class="buttons">
          <button
            type="button"
            autofocus={isDestructive}
            disabled={isBusy}
            onClick={() => dialog.current!.close()}
          >
            {words.cancel}
          </button>
          <button class={isDestructive ? 'danger' : 'primary'} disabled={isBusy}>
            {confirm}
          </button>
        </div>
      </form>
    </dialog>
  );
}

function tell(next: typeof outcome): void {
  outcome = next;
  changes.dispatchEvent(new Event('change'));
  clearTimeout(outcomeTimer);
  if (next) outcomeTimer = window.setTimeout(() => tell(undefined), OUTCOME_SHOWN_MS);
}

function failureText(error: unknown): string {
  return error instanceof ApiError && error.status > 0 ? error.message : words.outcomeUnknown;
}
