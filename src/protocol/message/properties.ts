// name 0x01 value 0x02 name 0x01 value ..., with no escaping. The last separator is optional.
import { type Properties, Property } from '../../model/message.ts';

export const NAME_END = '\u0001';
export const VALUE_END = '\u0002';

/** Names and values must be free of separators. */
export function encodeProperties(properties: Readonly<Record<string, string | undefined>>): string {
  let text = '';
  for (const name of Object.keys(properties)) {
    const value = properties[name];
    if (value !== undefined) text += `${text && VALUE_END}${name}${NAME_END}${value}`;
  }
  return text;
}

/** Where a name is repeated the last value counts, as in Java. */
export function decodeProperties(text: string): Properties {
  const properties: Properties = {};
  for (let start = 0; start < text.length;) {
    const separator = text.indexOf(VALUE_END, start);
    const end = separator < 0 ? text.length : separator;
    const nameEnd = text.indexOf(NAME_END, start);
    if (nameEnd < 0) break;
    if (nameEnd > start && nameEnd < end) {
      const name = nameIn(text, start, nameEnd);
      const value = text.slice(nameEnd + 1, end);
      if (name === '__proto__') Object.defineProperty(properties, name, { ...OWN_PROPERTY, value });
      else properties[name] = value;
    }
    start = end + 1;
  }
  return properties;
}

const USUAL_NAMES = [Property.id, Property.key, Property.tag];

/** A constant is a cheaper property name than a slice, which must first be looked up. */
function nameIn(text: string, start: number, end: number): string {
  for (const name of USUAL_NAMES)
    if (name.length === end - start && text.startsWith(name, start)) return name;
  return text.slice(start, end);
}

const OWN_PROPERTY = { enumerable: true, writable: true, configurable: true };
