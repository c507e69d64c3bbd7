/** The busiest queue's messages over the mean of all. 1 is even, and so is no load at all. */
export function skewOf(queues: readonly { sampled: number }[]): number {
  const total = queues.reduce((sum, { sampled }) => sum + sampled, 0);
  const busiest = queues.reduce((most, { sampled }) => Math.max(most, sampled), 0);
  return total === 0 ? 1 : (busiest * queues.length) / total;
}
