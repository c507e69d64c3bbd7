/** The next bodies of a tail, which then ends. */
export async function take(messages, count) {
  const bodies: string[] = [];
  for await (const { body } of messages) if (bodies.push(body.toString()) === count) break;
  return bodies;
}
