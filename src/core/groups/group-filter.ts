import type { Filterable, MessageFilter } from '../../model/message-filter.ts';
import type { Clock } from '../context.ts';
import type { Member, Members } from './member.ts';
import type { ChangeTerms, Selection } from './selection.ts';

/**
 * Members may differ in their filters, as in a rolling deploy. The group's filter is that of the consumer that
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

  get newest(): MessageFilter {
    return this.#selection.newest;
  }

  /** See `defer`. */
  get kept(): MessageFilter | undefined {
    return this.#selection.kept;
  }

  /** One that cannot say when it started is taken to be the newest. */
  isNewest(startedAtMs = Infinity): boolean {
    return startedAtMs >= (this.#selection.terms.tagsSinceMs ?? 0);
  }

  /** Whether the group's filter, or that of one of our members, can judge only with a message's properties. */
  get needsProperties(): boolean {
    if (this.#selection.filter.needsProperties) return true;
    for (const { filter } of this.#members.values()) if (filter.needsProperties) return true;
    return false;
  }

  /** Our members' filters that may refuse a message which the group wants, each once. */
  get outdated(): MessageFilter[] {
    const outdated = new Map<string, MessageFilter>();
    for (const { filter } of this.#members.values())
      if (!filter.covers(this.#selection.filter)) outdated.set(filter.id, filter);
    return [...outdated.values()];
  }

  /**
   * The filter that the present one replaced, if it is narrower. It is an old member's, or a rollback's. Of
   * SQL92 that can seldom be told, so there it counts unless it is sure to be wider.
   */
  isStepBack(filter: MessageFilter): boolean {
    const { terms, newest: present } = this.#selection;
    if (filter.text.tags !== terms.formerTags || filter.text.filter !== terms.formerFilter) return false;
    return filter.needsProperties || present.needsProperties
      ? !filter.covers(present)
      : present.covers(filter);
  }

  /**
   * Whether a consumer must wait to make its filter the group's. An old member that restarts in the middle of a
   * deploy looks like the start of a rollback, so a step back waits for those that want more to leave.
   */
  mustWait(filter: MessageFilter, stockFilters: readonly MessageFilter[] = []): boolean {
    const running = [...stockFilters, ...[...this.#members.values()].map((member) => member.filter)];
    return this.isStepBack(filter) && running.some(({ id }) => id === this.newest.id);
  }

  /** The member whose step back has nothing more to wait for. */
  get memberToStepBack(): Member | undefined {
    return [...this.#members.values()].findLast(
      ({ filter, startedAtMs = 0 }) =>
        this.isStepBack(filter) && this.isNewest(startedAtMs) && !this.mustWait(filter),
    );
  }

  /** Makes a consumer's filter the group's, if it is the newest. Without a time, it yields to any that has one. */
  offer({ id, text }: MessageFilter, startedAtMs?: number): void {
    const { terms, newest: present } = this.#selection;
    if (!this.isNewest(startedAtMs) || (startedAtMs === undefined && id === present.id)) return;
    const former = id === present.id ? {} : { formerTags: terms.tags, formerFilter: terms.filter };
    // A member that only joins again ends no wait.
    const keepsFormer =
      id === present.id && startedAtMs === terms.tagsSinceMs ? terms.keepsFormer : undefined;
    this.#changeTerms({
      tags: text.tags,
      filter: text.filter,
      tagsSinceMs: startedAtMs,
      keepsFormer,
      ...former,
    });
  }

  /** For a step back that must wait. It may want more after all, so the group leaves out only what both do. */
  defer(filter: MessageFilter, startedAtMs?: number): void {
    if (this.isNewest(startedAtMs) && !this.newest.covers(filter)) this.#changeTerms({ keepsFormer: true });
  }

  /** Whether any of our members could be given this message. */
  isAccepted(message: Filterable): boolean {
    for (const { filter } of this.#members.values()) if (filter.matches(message)) return true;
    return false;
  }
}
