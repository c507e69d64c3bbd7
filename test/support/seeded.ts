/** The same cases every time, unless `FUZZ_SEED` or `FUZZ_FACTOR` asks for others or for more. */
export function seeded(numRuns: number) {
  const { FUZZ_SEED = '1', FUZZ_FACTOR = '1' } = process.env;
  return { seed: Number(FUZZ_SEED), numRuns: numRuns * Number(FUZZ_FACTOR), endOnFailure: true };
}
