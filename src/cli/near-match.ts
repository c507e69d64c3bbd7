import { quote } from './text.ts';

/** Equal for names that differ only in case, spacing or punctuation. */
export function looseForm(name: string): string {
  return name
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, '');
}

/** A sentence, after a space, that offers the name which `typed` may be a slip for. Empty if there is none. */
export function didYouMean(typed: string, names: readonly string[]): string {
  const loose = looseForm(typed);
  const slipMax = Math.min(2, Math.floor(loose.length / 2));
  const [nearest] = names
    .map((name) => ({ name, slip: differingLength(loose, looseForm(name)) }))
    .filter(({ name, slip }) => name !== typed && slip <= slipMax)
    .sort((a, b) => a.slip - b.slip);
  return nearest ? ` Did you mean ${quote(nearest.name)}?` : '';
}

/** What is left of the longer text without the start and the end that both have. */
function differingLength(a: string, b: string): number {
  const shorter = Math.min(a.length, b.length);
  let [start, end] = [0, 0];
  while (start < shorter && a[start] === b[start]) start++;
  while (start + end < shorter && a.at(-1 - end) === b.at(-1 - end)) end++;
  return Math.max(a.length, b.length) - start - end;
}
