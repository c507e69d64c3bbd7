import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { ApiError } from '../api.ts';
import { refresh, useEvent } from '../hooks.ts';
import { session } from '../session.ts';
import { words } from '../words/words.ts';
import { Notice } from './layout.tsx';
import { Text } from './text.tsx';

interface Outcome {
  readonly tone: 'good' | 'warn' | 'bad';
  readonly text: string;
}

/** What the operator is told. A text alone says that all was done. */
export type Report = string | Outcome;

export interface Question {
  readonly title: string;
  readonly effect: string;
  /** What exactly will be acted on, and any fields. */
  readonly subject: ComponentChildren;
  readonly confirm: string;
  readonly isDestructive: boolean;
  readonly run: (form: FormData) => Promise<Report>;
}

const OUTCOME_SHOWN_MS = { good: 6000, warn: 20_000, bad: 20_000 };
/** So that a second press does not report on what the first has done already. */
const REST_MS = 1000;

const changes = new EventTarget();
/** Held as it was asked. The page goes on changing behind it, and the answer must be to what was shown. */
let question: Question | undefined;
let outcome: Outcome | undefined;
let outcomeTimer: number | undefined;

export function ask(next: Question | undefined): void {
  question = next;
  changes.dispatchEvent(new Event('change'));
}

/** The action did nothing, or less than was asked, and must not look like a success. */
export function fellShort(text: string): Outcome {
  return { tone: 'warn', text };
}

/** Its action needs no question. */
export function ActionButton({ run, children }: { run: () => Promise<Report>; children: string }): VNode {
  const [isBusy, setBusy] = useState(false);
  async function perform(): Promise<void> {
    setBusy(true);
    const rest = new Promise((resolve) => setTimeout(resolve, REST_MS));
    const tell = teller();
    tell(await run().catch(failureOf));
    refresh();
    await rest;
    setBusy(false);
  }
  return (
    <button class="primary" disabled={isBusy} onClick={() => void perform()}>
      {children}
    </button>
  );
}

/** Its question needs an answer from the broker first. */
export function QuestionButton(props: { prepare: () => Promise<Question>; children: string }): VNode {
  const button = useRef<HTMLButtonElement>(null);
  function prepare(): void {
    const tell = teller();
    props.prepare().then(
      // The operator may have left the page meanwhile.
      (next) => button.current && !question && ask(next),
      (error: ApiError) => tell({ tone: 'bad', text: error.message }),
    );
  }
  return (
    <button ref={button} class="primary" onClick={prepare}>
      {props.children}
    </button>
  );
}

/** The open question, and the outcome of the last action. Neither outlasts a log-in, nor a question its page. */
export function Actions(): VNode {
  useEvent(changes, 'change');
  useLayoutEffect(() => () => ask(undefined), [location.hash]);
  useLayoutEffect(() => () => show(undefined), []);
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
    const tell = teller();
    try {
      tell(await run(new FormData(event.target as HTMLFormElement)));
      // Once its page is left, closing it would withdraw a later question.
      if (element.isConnected) element.close();
    } catch (error) {
      if (element.open && element.isConnected) setFailure(failureOf(error).text);
      else tell(failureOf(error));
    }
    setBusy(false);
    refresh();
  }

  return (
    <dialog ref={dialog} aria-label={title} onClose={() => ask(undefined)} onClickCapture={ignoreSecondClick}>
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

/** An answer may come after someone else has logged in. */
function teller(): (report: Report) => void {
  const { accessKey } = session;
  return (report) => {
    if (accessKey === session.accessKey)
      show(typeof report === 'string' ? { tone: 'good', text: report } : report);
  };
}

function show(next: typeof outcome): void {
  outcome = next;
  changes.dispatchEvent(new Event('change'));
  clearTimeout(outcomeTimer);
  if (next) outcomeTimer = window.setTimeout(() => show(undefined), OUTCOME_SHOWN_MS[next.tone]);
}

/** That of a double click which opened the dialog would answer it unread. */
function ignoreSecondClick(event: MouseEvent): void {
  if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
  event.preventDefault();
  event.stopPropagation();
}

/** Bulk work keeps the steps that it has made, and a replay that is repeated copies twice. */
function failureOf(error: unknown): Outcome {
  if (!(error instanceof ApiError) || error.status === 0) return { tone: 'bad', text: words.outcomeUnknown };
  return { tone: 'bad', text: error.status >= 500 ? words.mayHaveActed(error.message) : error.message };
}
