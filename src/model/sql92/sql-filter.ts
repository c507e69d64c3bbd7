import { OrderMqError } from '../errors.ts';
import { LIMITS } from '../limits.ts';
import { evaluate } from './evaluate.ts';
import { parse } from './parser.ts';
import { print, type Condition } from './syntax.ts';

/** RocketMQ's SQL92 expression: a condition on a message's properties, of which its tag is `TAGS`. */
export class SqlFilter {
  /** Parses to the same filter. Spaces, comments, the case of keywords and needless brackets do not change it. */
  readonly expression: string;
  /** The only properties that `matches` reads. */
  readonly propertyNames: ReadonlySet<string>;
  readonly #condition: Condition;

  constructor(text: string) {
    checkLength(text, '');
    const { condition, propertyNames } = parse(text);
    this.#condition = condition;
    this.propertyNames = propertyNames;
    this.expression = print(condition);
    // It is stored and parsed again, which must not fail.
    checkLength(this.expression, ', with spaces around its operators');
  }

  /** Never throws: a message that the condition cannot be judged on does not match. */
  matches(properties: Readonly<Record<string, string>>): boolean {
    return evaluate(this.#condition, properties) === true;
  }
}

function checkLength(text: string, form: string): void {
  if (Buffer.byteLength(text) <= LIMITS.sqlExpressionBytes) return;
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    `An SQL92 filter is over ${LIMITS.sqlExpressionBytes} bytes${form}`,
  );
}
