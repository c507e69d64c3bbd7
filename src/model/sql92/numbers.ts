/** An unsigned number, in an expression or in a property. No text matches it in two ways, so it runs in linear time. */
export const NUMBER = /(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?/i;

const SIGNED_NUMBER = new RegExp(`^[+-]?${NUMBER.source}$`, 'i');
const INTEGER = /^[+-]?\d+$/;

/** Integers of 64 bits are exact, and the rest are doubles. `<` and `>` compare the two types exactly. */
export function parseNumber(text: string): number | bigint | undefined {
  if (!SIGNED_NUMBER.test(text)) return undefined;
  const value = Number(text);
  const isRounded = !Number.isSafeInteger(value) && Math.abs(value) <= 2 ** 64 && INTEGER.test(text);
  return isRounded ? BigInt(text) : value;
}
