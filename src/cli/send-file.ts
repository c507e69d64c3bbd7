import { open } from 'node:fs/promises';
import { addAbortSignal, type Readable } from 'node:stream';
import { SingleBar } from 'cli-progress';
import { checkMessage, OrderMqError, type OutgoingMessage, Producer } from '../index.ts';
import { messageOf } from './errors.ts';
import { BadEntry, type Entry, readEntries } from './input/entries.ts';
import { JsonEntry } from './input/fields.ts';
import type { Session } from './session.ts';
import { counted, formatNumber, quote } from './text.ts';

export interface FilePlan {
  /** A path, or `-`. */
  readonly file: string;
  readonly envelope: Omit<OutgoingMessage, 'body'>;
  readonly keyField: string | undefined;
  readonly tagField: string | undefined;
  readonly dedupIdField: string | undefined;
  readonly skip: number;
}

interface Source {
  readonly name: string;
  readonly stream: Readable & { readonly bytesRead: number };
  /** Unknown for a pipe. */
  readonly sizeBytes: number | undefined;
}

/** Enough to keep a broker busy, and little to wait for after Ctrl-C. */
const BUFFER_BYTES = 8 * 1024 * 1024;

export async function sendFile(session: Session, plan: FilePlan): Promise<void> {
  const { topic } = plan.envelope;
  const options = await session.reachBroker();
  const source = await openSource(plan.file);
  session.warnIfNotStock('topic', topic);

  const upload = new Upload(
    new Producer({ ...options, bufferBytes: BUFFER_BYTES, holdFailedKeys: true }),
    plan,
  );
  const stopProgress = showProgress(source, upload);
  await upload.run(source.stream, session.interruption()).finally(stopProgress);

  const { sent, duplicates, failure, paddedAt } = upload;
  const totals = { topic, sent, ...(plan.dedupIdField !== undefined && { duplicates }) };
  if (paddedAt !== undefined) {
    session.output.warn(
      `At ${paddedAt}, a key or tag starts or ends with a space, which counts as part of it.`,
    );
  }
  if (!failure && sent === 0) session.output.warn(`${source.name} has no message to send.`);
  if (duplicates > 0)
    session.output.warn(
      `Not stored again, for a dedup id that was known: ${counted(duplicates, 'message')}.`,
    );
  if (!failure) return session.output.report(totals, `Sent ${counted(sent, 'message')} to ${quote(topic)}.`);
  if (session.output.isJson) await session.output.report(totals, '');
  const { error } = failure;
  const place = error instanceof BadEntry ? `, ${error.place}` : '';
  throw new Error(`${source.name}${place}: ${messageOf(error)}. ${accountOf(sent, failure, plan)}`);
}

interface Failure {
  /** How many sends were made before it. Since this is the first failure, they all succeeded. */
  readonly sentBefore: number;
  readonly error: unknown;
}

/** Sends entries without waiting for each, and stops at the first that fails. */
class Upload {
  sent = 0;
  /** Of those that were sent. */
  duplicates = 0;
  failure: Failure | undefined;
  /** The first place with a key or tag such as "17 ", which is not ordered with "17". */
  paddedAt: string | undefined;
  readonly #producer: Producer;
  readonly #plan: FilePlan;
  readonly #failed = new AbortController();
  #started = 0;

  constructor(producer: Producer, plan: FilePlan) {
    this.#producer = producer;
    this.#plan = plan;
  }

  async run(stream: Readable, interruption: AbortSignal): Promise<void> {
    const stop = AbortSignal.any([interruption, this.#failed.signal]);
    let toSkip = this.#plan.skip;
    try {
      for await (const entry of readEntries(addAbortSignal(stop, stream))) {
        if (toSkip-- > 0) continue;
        await this.#producer.ready();
        stop.throwIfAborted();
        this.#send(entry);
      }
    } catch (error) {
      this.#fail({ sentBefore: this.#started, error: stop.aborted ? 'Interrupted' : error });
    }
    await this.#producer.close();
  }

  #send(entry: Entry): void {
    const message = toMessage(entry, this.#plan);
    const sentBefore = this.#started++;
    const { place } = entry;
    if ([message.key, message.tag].some((text) => text !== text?.trim())) this.paddedAt ??= place;
    this.#producer.send(message).then(
      ({ duplicate }) => {
        this.sent++;
        if (duplicate) this.duplicates++;
      },
      (cause: unknown) => this.#fail({ sentBefore, error: new BadEntry(place, messageOf(cause), { cause }) }),
    );
  }

  #fail(failure: Failure): void {
    if (failure.sentBefore < (this.failure?.sentBefore ?? Infinity)) this.failure = failure;
    this.#failed.abort();
  }
}

function toMessage(entry: Entry, { envelope, keyField, tagField, dedupIdField }: FilePlan): OutgoingMessage {
  const json = new JsonEntry(entry);
  const message = {
    ...envelope,
    key: keyField === undefined ? envelope.key : json.field(keyField),
    tag: tagField === undefined ? envelope.tag : json.field(tagField),
    dedupId: dedupIdField === undefined ? undefined : json.field(dedupIdField),
    body: entry.bytes,
  };
  try {
    checkMessage(message);
  } catch (cause) {
    throw new BadEntry(entry.place, messageOf(cause), { cause });
  }
  return message;
}

function accountOf(sent: number, { sentBefore, error }: Failure, { skip }: FilePlan): string {
  const before = `${counted(sentBefore, 'message')} ${sentBefore === 1 ? 'was' : 'were'} sent before it`;
  const cause = error instanceof Error ? error.cause : undefined;
  if (cause instanceof OrderMqError && cause.code === 'OUTCOME_UNKNOWN') {
    return `${before}. Some after it may be stored too.`;
  }
  if (sent > sentBefore)
    return `${before}, and ${formatNumber(sent - sentBefore)} after it that were on their way.`;
  return `${before}, and none after${skip + sent > 0 ? `: go on with --skip ${skip + sent}` : '.'}`;
}

async function openSource(file: string): Promise<Source> {
  if (file === '-') return { name: 'Standard input', stream: process.stdin, sizeBytes: undefined };
  try {
    const handle = await open(file);
    const stats = await handle.stat();
    return {
      name: quote(file),
      stream: handle.createReadStream(),
      sizeBytes: stats.isFile() ? stats.size : undefined,
    };
  } catch (cause) {
    throw new Error(`Cannot read ${quote(file)}: ${messageOf(cause)}`, { cause });
  }
}

/** Draws on standard error if that is a terminal, and nobody is typing there. Returns how to stop. */
function showProgress({ stream, sizeBytes }: Source, upload: Upload): () => void {
  if (!process.stderr.isTTY || (stream === process.stdin && process.stdin.isTTY)) return () => {};
  const format = `${sizeBytes ? '{bar} {percentage}% read, ' : ''}{sent} sent`;
  const bar = new SingleBar({ format, clearOnComplete: true, linewrap: true });
  bar.start(sizeBytes ?? 1, 0, { sent: 0 });
  const timer = setInterval(
    () => bar.update(sizeBytes ? stream.bytesRead : 0, { sent: formatNumber(upload.sent) }),
    100,
  );
  return () => {
    clearInterval(timer);
    bar.stop();
  };
}
