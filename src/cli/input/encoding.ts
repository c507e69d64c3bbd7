import { getBOMEncoding, TextDecoder } from '@exodus/bytes/encoding-lite.js';

export const UTF8_BOM: Buffer = Buffer.from('\ufeff');

/** Text with a byte order mark is decoded as that says. The rest is UTF-8 already, and its reader checks it. */
export async function* toUtf8(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let decoder: InstanceType<typeof TextDecoder> | null | undefined;
  for await (const chunk of withWholeMark(chunks)) {
    if (decoder === undefined) {
      const encoding = getBOMEncoding(chunk);
      decoder = encoding && new TextDecoder(encoding, { fatal: true });
    }
    yield decoder ? decode(decoder, chunk) : chunk;
  }
  if (decoder) yield decode(decoder);
}

/** Without a chunk, it checks that the text did not end inside a character. */
function decode(decoder: InstanceType<typeof TextDecoder>, chunk?: Buffer): Buffer {
  try {
    return Buffer.from(decoder.decode(chunk, { stream: chunk !== undefined }));
  } catch (cause) {
    const encoding = decoder.encoding.toUpperCase();
    throw new Error(`It has the byte order mark of ${encoding}, but is not valid ${encoding}`, { cause });
  }
}

/** A pipe may give even the first three bytes apart. */
async function* withWholeMark(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let start: Buffer | undefined = Buffer.alloc(0);
  for await (const chunk of chunks) {
    const bytes: Buffer = start ? Buffer.concat([start, chunk]) : chunk;
    start = start && bytes.length < UTF8_BOM.length ? bytes : undefined;
    if (!start) yield bytes;
  }
  if (start) yield start;
}
