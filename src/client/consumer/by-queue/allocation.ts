/**
 * One member's queues under RocketMQ's averaging strategy. Every member works this out alone, stock clients
 * included, so it must agree with theirs exactly. `queues` are in the route's order.
 */
export function allocate<Queue>(
  queues: readonly Queue[],
  members: readonly string[],
  member: string,
): Queue[] {
  const index = members.toSorted().indexOf(member);
  if (index < 0) return [];
  const each = Math.floor(queues.length / members.length);
  const leftOver = queues.length % members.length;
  const start = index * each + Math.min(index, leftOver);
  return queues.slice(start, start + each + (index < leftOver ? 1 : 0));
}
