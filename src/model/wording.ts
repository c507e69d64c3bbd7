// What the broker explains, it explains as a code with values. A sentence is made of those, in any language.

/** A sentence for each code. It does not compile if one is missing. */
export type Wording<Fact extends { code: string }> = {
  readonly [Code in Fact['code']]: (fact: Extract<Fact, { code: Code }>) => string;
};

export function say<Fact extends { code: string }>(wording: Wording<Fact>, fact: Fact): string {
  return (wording[fact.code as Fact['code']] as (fact: Fact) => string)(fact);
}
