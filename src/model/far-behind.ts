/**
 * A lag alone says little: 9,000 is a moment's work for a busy group. So a group is far behind when this many of
 * its messages of one topic are overdue.
 */
const OVERDUE_MIN = 1000;

export function isFarBehind(overdue: number): boolean {
  return overdue >= OVERDUE_MIN;
}
