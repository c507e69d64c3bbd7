import { inspect, types } from 'node:util';
import { messageOf } from '../model/errors.ts';

const EXPLAINED_ERRORS_MAX = 16;

/**
 * What a handler threw, with what caused it: "fetch failed: connect ECONNREFUSED". Of an object that is no
 * error it shows the fields. Never throws.
 */
export function errorText(thrown: unknown): string {
  const seen = new Set<unknown>();
  const describe = (value: unknown): string => {
    if (seen.has(value) || seen.add(value).size > EXPLAINED_ERRORS_MAX) return '';
    if (typeof value !== 'object' || value === null) return String(value);
    if (!types.isNativeError(value) && !(value instanceof Error)) return describeObject(value);
    const { message, name, errors, cause } = value as Partial<AggregateError>;
    const causes = [...(Array.isArray(errors) ? errors.slice(0, EXPLAINED_ERRORS_MAX) : []), cause];
    const texts = causes.flatMap((each) => (each === undefined ? [] : describe(each)));
    const news = texts.filter((text) => !String(message).includes(text));
    return [message || name, news.join('; ')].filter(Boolean).join(': ');
  };
  try {
    return describe(thrown);
  } catch {
    return messageOf(thrown);
  }
}

/** Only its own plain fields: a thrown response or request may hold headers and credentials further in. */
function describeObject(value: object): string {
  const isShown = ([, field]: [string, unknown]): boolean => Object(field) !== field && field !== undefined;
  const fields = Object.entries(value).filter(isShown);
  if (fields.length === 0) return inspect(value, { depth: 0, breakLength: Infinity });
  return inspect(Object.fromEntries(fields), { breakLength: Infinity });
}
