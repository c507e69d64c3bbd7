// Removing an entry is safe only if none of its messages comes again, which a store cannot know. So it keeps
// each group's horizon: by when all that it has forgotten was stored. The rule refuses to guess behind that.
import { OrderMqError, quote } from '../../model/errors.ts';
import { checkOptionNames, type OptionNames, type WaitOptions } from '../options.ts';
import { CLOCK_SKEW_MS_MAX, HORIZON, type IdempotenceEntry } from './rule.ts';

export interface PruneOptions extends WaitOptions {
  /** Marks that were last written before this go. No message that old should be able to come again. */
  olderThan: Date;
  /** Default: every group. */
  group?: string | undefined;
}

export interface PrunedMessageOptions {
  /** For a message whose mark `prune` may have removed. Default: `'fail'`. `'apply'` risks a repeat. */
  onPruned?: 'fail' | 'apply' | undefined;
}

/** How many entries one step looks at. */
export const PRUNE_STEP_ENTRIES = 1000;

const OPTIONS: OptionNames<PruneOptions> = { olderThan: true, group: true, signal: true };

export function checkPruneOptions(options: PruneOptions): void {
  checkOptionNames('prune', options, OPTIONS);
  const { olderThan, group } = options;
  if (!(olderThan instanceof Date && olderThan.getTime() >= 0 && olderThan.getTime() <= Date.now())) {
    throw invalid('olderThan', 'a Date in the past', olderThan);
  }
  if (group !== undefined && typeof group !== 'string') throw invalid('group', "a group's name", group);
}

export function heedsHorizon({ onPruned }: PrunedMessageOptions): boolean {
  return checkFailOrApply('onPruned', onPruned) === 'fail';
}

/** For an option that says what becomes of a message which the store cannot judge. */
export function checkFailOrApply(name: string, value: unknown = 'fail'): 'fail' | 'apply' {
  if (value !== 'fail' && value !== 'apply') throw invalid(name, "'fail' or 'apply'", value);
  return value;
}

/** One step's choice among one group's entries. The store removes them and writes `changes`, atomically. */
export class PruneStep {
  readonly #olderThanMs: number;
  #horizonMs = -Infinity;

  constructor(olderThan: Date) {
    this.#olderThanMs = olderThan.getTime();
  }

  /** Whether an entry other than the horizon may go. */
  takes(entry: IdempotenceEntry, writtenAtMs: number): boolean {
    // An open receipt is all that says that a dead letter is still to be applied.
    if (entry === 'open' || writtenAtMs >= this.#olderThanMs) return false;
    // Receipts and bare positions have only the store's clock to say when their messages were stored.
    const estimateMs = Math.min(writtenAtMs + CLOCK_SKEW_MS_MAX, Date.now());
    const tips = typeof entry === 'string' ? [] : entry.filter((tip) => tip.barePosition !== tip.position);
    // From a broker whose clock ran ahead. It would put the horizon past messages that are yet to come.
    if (tips.some(({ storedAtMs }) => storedAtMs >= this.#olderThanMs)) return false;
    const isExact = typeof entry !== 'string' && tips.length === entry.length;
    const timesMs = tips.map(({ storedAtMs }) => storedAtMs);
    this.#horizonMs = Math.max(this.#horizonMs, ...timesMs, isExact ? -Infinity : estimateMs);
    return true;
  }

  /** Given the group's horizon until now. */
  changes(horizon: IdempotenceEntry | undefined): Map<string, IdempotenceEntry> {
    const formerMs = typeof horizon === 'object' ? horizon[0]!.storedAtMs : -Infinity;
    if (this.#horizonMs <= formerMs) return new Map();
    return new Map([[HORIZON, [{ position: '-1', storedAtMs: this.#horizonMs, bornAtMs: 0 }]]]);
  }
}

function invalid(name: string, expected: string, value: unknown): OrderMqError {
  return new OrderMqError('INVALID_ARGUMENT', `${name} must be ${expected}, not ${quote(String(value))}`);
}
