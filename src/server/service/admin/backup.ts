// A backup reads the log's files, and the broker keeps nothing for it: no session, no open file and no hold on
// retention. So one that is slow or abandoned costs nothing, and one that retention overtakes lists the files again.
import { randomUUID } from 'node:crypto';
import * as z from 'zod';
import { OrderMqError } from '../../../model/errors.ts';
import { FORMAT_VERSION } from '../../../model/format.ts';
import { LOG_READ_BYTES_MAX } from '../../../model/log.ts';
import { hasErrno, readRange, withFile } from '../../../store/disk.ts';
import { damageIn } from '../../../store/segment-file.ts';
import type { Segment } from '../../../store/segments.ts';
import type { Shard } from '../../shard/shard.ts';
import { define, WithBody } from '../definition.ts';
import type { Rights } from '../rights.ts';
import { natural, positive } from '../schemas.ts';

const tenures = new WeakMap<Shard, string>();

/** The log has every topic's messages, and every group's state. */
const fullAdmin: Rights = (access) => {
  if (!access.isAdmin) throw access.denial('is not an admin, which a backup takes');
};

export const BACKUP_OPERATIONS = {
  /** The files are as a crash at this moment would leave them, so they make a whole log. */
  listLogFiles: define({
    schema: z.strictObject({}),
    rights: fullAdmin,
    run(_, { shard, access, client }) {
      const { folder, end } = shard.store;
      shard.logger.info({ account: access.accessKey, client: client.address }, 'A backup is reading the log');
      const files = segmentsOf(shard)
        .filter(({ fileBytes }) => fileBytes > 0)
        .map(({ name: { start, generation }, fileBytes }) => ({ start, generation, sizeBytes: fileBytes }));
      return {
        format: FORMAT_VERSION,
        logId: folder.logId,
        tenure: tenureOf(shard),
        end: end.position,
        files,
      };
    },
  }),

  /** Answers with no bytes if the listing is out of date. */
  readLogFile: define({
    schema: z.strictObject({
      tenure: z.string(),
      start: natural,
      generation: natural,
      fileOffset: natural,
      lengthBytes: positive.max(LOG_READ_BYTES_MAX),
    }),
    rights: fullAdmin,
    async run({ tenure, start, generation, fileOffset, lengthBytes }, context) {
      const { shard, client } = context;
      context.isAnswerDurable = true;
      const segment = segmentsOf(shard).find(
        ({ name }) => name.start === start && name.generation === generation,
      );
      if (!segment || tenure !== tenureOf(shard)) return new WithBody({}, Buffer.alloc(0));
      if (fileOffset + lengthBytes > segment.fileBytes)
        throw new OrderMqError('INVALID_ARGUMENT', `That file has only ${segment.fileBytes} bytes`);
      const read = (): Promise<Buffer> => readUnlessRetired(shard, segment, fileOffset, lengthBytes);
      return new WithBody({}, await client.whenRoomFor(lengthBytes, read));
    },
  }),
};

function segmentsOf({ store }: Shard): Segment[] {
  return [...store.sealedSegments, store.activeSegment];
}

/** New with each start and each leader, since a log that went back has other bytes under the same names. */
function tenureOf(shard: Shard): string {
  if (!tenures.has(shard)) tenures.set(shard, randomUUID());
  return tenures.get(shard)!;
}

async function readUnlessRetired(
  shard: Shard,
  { name }: Segment,
  fileOffset: number,
  lengthBytes: number,
): Promise<Buffer> {
  const { disk } = shard.store.folder;
  let bytes: Buffer = Buffer.alloc(0);
  try {
    bytes = await withFile(disk, name.path, 'read', (file) => readRange(file, fileOffset, lengthBytes));
  } catch (error) {
    if (!hasErrno(error, 'ENOENT')) throw error;
    if (!segmentsOf(shard).some((segment) => segment.name.path === name.path)) return bytes;
  }
  const fileEnd = fileOffset + bytes.length;
  if (bytes.length < lengthBytes) throw damageIn(name, fileEnd, name.start + fileEnd);
  return bytes;
}
