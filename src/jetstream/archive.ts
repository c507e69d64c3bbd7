import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { OrderMqError } from '../model/errors.ts';
import { checkFormat, FORMAT_VERSION } from '../model/format.ts';
import type { DataFolder } from '../store/data-folder.ts';
import { TEMPORARY_SUFFIX, withFile } from '../store/disk.ts';
import { damageIn, readBatches, segmentName } from '../store/segment-file.ts';
import { type Base, type BaseFile, nameOf, type SegmentPart } from './base.ts';
import { asking, type Nats } from './nats.ts';
import type { Entry, Registry } from './registry.ts';

const EMPTY_PAGES_MAX = 20;
const EMPTY_PAGE_PAUSE_MS = 50;

/** Keeps a shard's base in NATS: its files in a stream, a subject each, and the list of them in the registry. */
export class Archive {
  readonly #nats: Nats;
  readonly #registry: Registry;
  readonly #stream: string;
  readonly #subjectPrefix: string;
  readonly #key: string;
  /** Files for a base that is yet to replace `revision`. Without them, each failed try would add a copy of all. */
  #uploaded = { revision: 0, byName: new Map<string, BaseFile>() };

  constructor(nats: Nats, registry: Registry, shard: string) {
    this.#nats = nats;
    this.#registry = registry;
    this.#stream = `ordermq-base-${shard}`;
    this.#subjectPrefix = `ordermq.base.${shard}.`;
    this.#key = `base.${shard}`;
  }

  ensure(): Promise<void> {
    return this.#nats.ensureStream(this.#stream, `${this.#subjectPrefix}*`);
  }

  /** As of the registry's last refresh. Nothing if the shard has not been founded. Throws if it is too new. */
  get current(): Entry<Base> | undefined {
    const entry = this.#registry.get<Base>(this.#key);
    checkFormat(`The log in the NATS stream ${this.#stream}`, entry?.value.format ?? 1);
    return entry;
  }

  /** Founds the shard with an empty log, unless another broker is first. */
  foundEmpty(logId: string): Promise<void> {
    return this.#registry.replace(this.#key, 0, {
      format: FORMAT_VERSION,
      logId,
      position: 0,
      files: [],
    } satisfies Base);
  }

  /** Makes these parts of the folder's log the base, unless another broker has replaced `previous`. */
  async save(
    folder: DataFolder,
    parts: readonly SegmentPart[],
    previous: Entry<Base> | undefined,
    signal: AbortSignal,
  ): Promise<void> {
    const revision = previous?.revision ?? 0;
    if (this.#uploaded.revision !== revision) this.#uploaded = { revision, byName: new Map() };
    const { byName } = this.#uploaded;
    for (const file of previous?.value.files ?? []) byName.set(nameOf(file), file);
    for (const part of parts.filter((wanted) => !byName.has(nameOf(wanted)))) {
      const file = { ...part, id: `${revision}-${randomBytes(6).toString('hex')}` };
      await this.#upload(folder, file, signal).catch(async (error: unknown) => {
        // If this fails too, the piece goes with the next base.
        await this.#delete(file.id).catch(() => {});
        throw error;
      });
      byName.set(nameOf(file), file);
    }
    const files = parts.map((part) => byName.get(nameOf(part))!);
    const position = (parts.at(-1)?.start ?? 0) + (parts.at(-1)?.sizeBytes ?? 0);
    await this.#registry.replace(this.#key, revision, {
      format: FORMAT_VERSION,
      logId: folder.logId,
      position,
      files,
    } satisfies Base);
  }

  /** A file's id begins with the revision that it was to replace, so an older one can never be listed now. */
  async deleteUnlisted({ value, revision }: Entry<Base>): Promise<void> {
    const { streams } = this.#nats.manager;
    const listed = new Set(value.files.map(({ id }) => id));
    await asking(`trim the stream ${this.#stream}`, async () => {
      const { state } = await streams.info(this.#stream, { subjects_filter: `${this.#subjectPrefix}*` });
      for (const filter of Object.keys(state.subjects ?? {})) {
        const id = filter.slice(this.#subjectPrefix.length);
        if (!listed.has(id) && parseInt(id) < revision) await this.#delete(id);
      }
    });
  }

  async #delete(id: string): Promise<void> {
    await this.#nats.manager.streams.purge(this.#stream, { filter: this.#subjectPrefix + id });
  }

  #upload(folder: DataFolder, part: BaseFile, signal: AbortSignal): Promise<void> {
    const name = segmentName(folder.logDirectory, part.start, part.generation);
    const { client, chunkBytes } = this.#nats;
    return withFile(folder.disk, name.path, 'read', async (file) => {
      let unsent: Buffer[] = [];
      let sentBytes = 0;
      let readBytes = 0;
      for await (const batch of readBatches(file, name.start)) {
        unsent.push(batch);
        readBytes += batch.length;
        if (readBytes < part.sizeBytes && readBytes - sentBytes < chunkBytes) continue;
        const bytes = Buffer.concat(unsent);
        for (let start = 0; start < bytes.length; start += chunkBytes) {
          signal.throwIfAborted();
          const chunk = bytes.subarray(start, start + chunkBytes);
          await asking('store a segment', () => client.publish(this.#subjectPrefix + part.id, chunk));
        }
        [unsent, sentBytes] = [[], readBytes];
        if (sentBytes === part.sizeBytes) return;
      }
      throw damageIn(name, readBytes, name.start + readBytes);
    });
  }

  async download(folder: DataFolder, part: BaseFile, signal: AbortSignal): Promise<void> {
    const { path } = segmentName(folder.logDirectory, part.start, part.generation);
    await withFile(folder.disk, path + TEMPORARY_SUFFIX, 'write', async (file) => {
      for (let sequence = 1, fileOffset = 0, emptyPages = 0; fileOffset < part.sizeBytes;) {
        signal.throwIfAborted();
        const page = await this.#nats.readPage(this.#stream, this.#subjectPrefix + part.id, sequence);
        for (const message of page) {
          await file.write(message.payload, fileOffset);
          fileOffset += message.payload.length;
          sequence = message.sequence + 1;
        }
        if (page.length > 0) emptyPages = 0;
        else if (++emptyPages < EMPTY_PAGES_MAX) await sleep(EMPTY_PAGE_PAUSE_MS);
        else
          throw new OrderMqError('UNAVAILABLE', `The NATS stream ${this.#stream} lacks the file ${part.id}`);
      }
      await file.sync();
    });
    await folder.disk.rename(path + TEMPORARY_SUFFIX, path);
  }
}
