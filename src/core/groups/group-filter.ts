import type { TagFilter } from '../../model/tag-filter.ts';
import type { Clock } from '../context.ts';
import type { Member, Members } from './member.ts';
import type { ChangeTerms, Selection } from './selection.ts';

/**
 * Members may differ in their tags, as in a rolling deploy. The group's filter is that of the consumer that
 * started last, and it alone decides what is left out. A member's own decides what that member is given.
 */
export class GroupFilter {
  readonly #clock: Clock;
  readonly #selection: Selection;
  readonly #members: Members;
  readonly #changeTerms: ChangeTerms;

  constructor(clock: Clock, selection: Selection, members: Members, changeTerms: ChangeTerms) {
    this.#clock = clock;
    this.#selection = selection;
    this.#members = members;
    this.#changeTerms = changeTerms;
  }

  /** The start time of a consumer that starts now. It is after all others, whatever the clock has done. */
  get nextStartMs(): number {
    return Math.max(this.#clock.wallMs(), (this.#selection.terms.tagsSinceMs ?? 0) + 1);
  }

  /** One that cannot say when it started is taken to be the newest. */
  isNewest(startedAtMs = Infinity): boolean {
    return startedAtMs >= (this.#selection.terms.tagsSinceMs ?? 0);
  }

  /** The tags that the present ones replaced, and that are narrower. They are an old member's, or a rollback's. */
  isStepBack(filter: TagFilter): boolean {
    const { terms, filter: present } = this.#selection;
    return filter.expression === terms.formerTags && present.covers(filter);
  }

  /**
   * Whether a consumer must wait to make its filter the group's. An old member that restarts in the middle of a
   * deploy looks like the start of a rollback, so a step back waits for those that want more to leave.
   */
  mustWait(filter: TagFilter, stockFilters: readonly TagFilter[] = []): boolean {
    const { terms } = this.#selection;
    const running = [...stockFilters, ...[...this.#members.values()].map((member) => member.filter)];
    return this.isStepBack(filter) && running.some(({ expression }) => expression === terms.tags);
  }

  /** The member whose step back has nothing more to wait for. */
  get memberToStepBack(): Member | undefined {
    return [...this.#members.values()].findLast(
      ({ filter, startedAtMs = 0 }) =>
        this.isStepBack(filter) && this.isNewest(startedAtMs) && !this.mustWait(filter),
    );
  }

  /** Makes a consumer's filter the group's, if it is the newest. Without a time, it yields to any that has one. */
  offer({ expression: tags }: TagFilter, startedAtMs?: number): void {
    const { terms } = this.#selection;
    if (startedAtMs === undefined && tags === terms.tags) return;
    const formerTags = tags === terms.tags ? terms.formerTags : terms.tags;
    if (this.isNewest(startedAtMs)) this.#changeTerms({ tags, tagsSinceMs: startedAtMs, formerTags });
  }

  /** Whether any of our members could be given a message with this tag. */
  isAccepted(tag: string | undefined): boolean {
    for (const { filter } of this.#members.values()) if (filter.matches(tag)) return true;
    return false;
  }
}
