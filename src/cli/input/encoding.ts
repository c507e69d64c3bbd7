export const UTF8_BOM: Buffer = Buffer.from('\ufeff');
/** Never part of UTF-8, so damage in UTF-16 is still found, and at its own line. */
const INVALID_BYTE = Buffer.from([0xff]);

/** JSON text in UTF-8 or UTF-16, as UTF-8 without its byte order mark. UTF-8 passes through unchecked. */
export async function* toUtf8(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let pending: Buffer = Buffer.alloc(0);
  let encoding: Encoding | undefined;
  for await (const chunk of chunks) {
    pending = pending.length === 0 ? chunk : Buffer.concat([pending, chunk]);
    if (!encoding) {
      if (pending.length < 4) continue;
      encoding = detect(pending);
      pending = pending.subarray(encoding.bomBytes);
    }
    const whole = encoding.wholeBytes(pending);
    yield encoding.convert(pending.subarray(0, whole));
    pending = pending.subarray(whole);
  }
  if (encoding) yield encoding.convert(pending);
  else yield detect(pending).convert(pending.subarray(detect(pending).bomBytes));
}

interface Encoding {
  readonly bomBytes: number;
  /** How much can be converted without cutting a character in two. */
  wholeBytes(bytes: Buffer): number;
  convert(bytes: Buffer): Buffer;
}

/** JSON begins with an ASCII character, so even without a mark the zero bytes give its encoding away. */
function detect(start: Buffer): Encoding {
  const hex = start.toString('hex', 0, 4);
  if (/^(0000....|....0000)$/.test(hex)) throw new Error('It is UTF-32, or not text. Save it as UTF-8');
  if (/^(fffe|..00)/.test(hex)) return utf16('little', hex.startsWith('fffe') ? 2 : 0);
  if (/^(feff|00..)/.test(hex)) return utf16('big', hex.startsWith('feff') ? 2 : 0);
  const bomBytes = start.subarray(0, UTF8_BOM.length).equals(UTF8_BOM) ? UTF8_BOM.length : 0;
  return { bomBytes, wholeBytes: (bytes) => bytes.length, convert: (bytes) => bytes };
}

function utf16(endian: 'little' | 'big', bomBytes: number): Encoding {
  return {
    bomBytes,
    wholeBytes(bytes) {
      const even = bytes.length & ~1;
      const highByte = bytes[endian === 'little' ? even - 1 : even - 2] ?? 0;
      const endsInsidePair = (highByte & 0xfc) === 0xd8;
      return endsInsidePair ? even - 2 : even;
    },
    convert(bytes) {
      const units = bytes.subarray(0, bytes.length & ~1);
      const text = (endian === 'little' ? units : Buffer.from(units).swap16()).toString('utf16le');
      const parts = text.split(/\p{Cs}/u).flatMap((part) => [INVALID_BYTE, Buffer.from(part)]);
      return Buffer.concat([...parts.slice(1), ...(units.length < bytes.length ? [INVALID_BYTE] : [])]);
    },
  };
}
