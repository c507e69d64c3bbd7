import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';

const [QUOTE, BACKSLASH, COMMA, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

/**
 * Refuses JSON that is too deep or has too many values, before a parser makes an object of each: three bytes
 * can cost a hundred. Whether it is well formed is the parser's to say.
 */
export function checkJsonBounds(bytes: Buffer): void {
  let depth = 0;
  let valueCount = 1;
  let isInString = false;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) isInString = !isInString;
    else if (isInString) at += Number(byte === BACKSLASH);
    else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) depth--;
    else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT || byte === COMMA) {
      if (byte !== COMMA && ++depth > LIMITS.jsonDepth) throw exceeds(`${LIMITS.jsonDepth} levels`);
      if (++valueCount > LIMITS.jsonValues) throw exceeds(`${LIMITS.jsonValues} values`);
    }
  }
}

function exceeds(limit: string): OrderMqError {
  return new OrderMqError('LIMIT_EXCEEDED', `A request's JSON may have at most ${limit}`);
}
