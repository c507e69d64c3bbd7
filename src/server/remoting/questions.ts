import { OrderMqError } from '../../model/errors.ts';
import type { Frame } from '../../protocol/remoting/frame.ts';
import { PEER_LIMITS } from './limits.ts';

/** The requests that the broker has sent to one client, until each is answered, times out or loses its connection. */
export class Questions {
  readonly #address: string;
  readonly #waiting = new Map<number, (outcome: Frame | OrderMqError) => void>();
  #lastOpaque = 0;

  constructor(address: string) {
    this.#address = address;
  }

  /** `send` writes the request with this number, and says whether it could. */
  ask(send: (opaque: number) => boolean, timeoutMs: number): Promise<Frame> {
    return new Promise((resolve, reject) => {
      // Requests that have no answer are numbered 0.
      const opaque = (this.#lastOpaque = (this.#lastOpaque % 0x7fffffff) + 1);
      if (this.#waiting.size >= PEER_LIMITS.questions || !send(opaque))
        throw new OrderMqError('UNAVAILABLE', `The client at ${this.#address} is gone, or is not keeping up`);
      const timer = setTimeout(() => {
        settle(
          new OrderMqError('TIMEOUT', `The client at ${this.#address} did not answer in ${timeoutMs} ms`),
        );
      }, timeoutMs);
      const settle = (outcome: Frame | OrderMqError): void => {
        this.#waiting.delete(opaque);
        clearTimeout(timer);
        if (outcome instanceof OrderMqError) reject(outcome);
        else resolve(outcome);
      };
      this.#waiting.set(opaque, settle);
    });
  }

  hear(response: Frame): void {
    this.#waiting.get(response.opaque)?.(response);
  }

  close(): void {
    for (const settle of this.#waiting.values())
      settle(new OrderMqError('UNAVAILABLE', `The client at ${this.#address} left without an answer`));
  }
}
