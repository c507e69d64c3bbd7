import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { parseAddress } from '../../src/model/address.ts';
import { encodeFrameHead, type Frame, FrameFlag, FrameReader } from '../../src/protocol/remoting/frame.ts';

/** A frame on its way through the proxy. */
export interface Passage {
  readonly frame: Frame;
  readonly from: 'client' | 'broker';
  /** The frame itself if it is a request, else the request that it answers. */
  readonly request: Frame;
}

/** `'cut'` drops the frame and closes its connection. A frame is passed on in place of the original. */
export type Verdict = 'pass' | 'swallow' | 'cut' | Frame;
export type Matcher = (passage: Passage) => boolean;

/** Matches a client's requests with this code. */
export const requestOf =
  (code: number): Matcher =>
  ({ from, frame }) =>
    from === 'client' && frame.code === code;

/** Matches the broker's replies to requests with this code. */
export const replyTo =
  (code: number): Matcher =>
  ({ from, frame, request }) =>
    from === 'broker' && frame !== request && request.code === code;

/**
 * A loopback proxy that is closed after the test. Clients follow routes, so the broker must advertise it:
 *
 *     const proxy = await testProxy();
 *     proxy.target = (await testBroker({ advertise: proxy.address })).address;
 */
export async function testProxy(target?: string): Promise<FaultProxy> {
  const server = createServer({ noDelay: true });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const proxy = new FaultProxy(server, target);
  onTestFinished(() => proxy.close());
  return proxy;
}

/** Carries frames between clients and one broker, and loses them on request. */
export class FaultProxy {
  readonly address: string;
  /** Where new connections lead. Without a target they are closed at once. */
  target: string | undefined;
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();
  readonly #rules = new Set<(passage: Passage) => Verdict | undefined>();
  #isStalled = false;

  constructor(server: Server, target: string | undefined) {
    this.address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
    this.target = target;
    this.#server = server.on('connection', (client) => this.#link(client));
  }

  /** How many connections it carries. */
  get connectionCount(): number {
    return Math.ceil(this.#sockets.size / 2);
  }

  /** Closes every open connection. New ones are accepted. */
  cut(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Carries nothing, on open and new connections, until `resume`. Nothing is lost. */
  stall(): void {
    this.#isStalled = true;
    for (const socket of this.#sockets) socket.pause();
  }

  resume(): void {
    this.#isStalled = false;
    for (const socket of this.#sockets) socket.resume();
  }

  /** Shows `rule` every frame that no earlier rule has stopped. Returns a function that removes it. */
  intercept(rule: (passage: Passage) => Verdict | undefined): () => void {
    this.#rules.add(rule);
    return () => void this.#rules.delete(rule);
  }

  /** Swallows every frame that matches, until the returned function is called. */
  swallow(matches: Matcher): () => void {
    return this.intercept((passage) => (matches(passage) ? 'swallow' : 'pass'));
  }

  /** Gives the next frame that matches this verdict, and resolves when that has happened. */
  next(matches: Matcher, verdict: Verdict = 'pass'): Promise<Passage> {
    return new Promise((resolve) => {
      const remove = this.intercept((passage) => {
        if (!matches(passage)) return 'pass';
        remove();
        resolve(passage);
        return verdict;
      });
    });
  }

  async close(): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    this.cut();
    await closed;
  }

  #link(client: Socket): void {
    if (this.target === undefined) return void client.destroy();
    const broker = connect({ ...parseAddress(this.target), noDelay: true });
    const requests = new Map<number, Frame>();
    this.#carry('client', client, broker, requests);
    this.#carry('broker', broker, client, requests);
  }

  #carry(from: Passage['from'], source: Socket, sink: Socket, requests: Map<number, Frame>): void {
    const reader = new FrameReader();
    this.#sockets.add(source);
    source.on('error', () => {});
    source.on('close', () => {
      this.#sockets.delete(source);
      sink.end();
    });
    source.on('data', (chunk: Buffer) => {
      reader.push(chunk);
      for (let frame = reader.next(); frame && !source.destroyed; frame = reader.next()) {
        const isReply = from === 'broker' && (frame.flag & FrameFlag.response) !== 0;
        const request = (isReply && requests.get(frame.opaque)) || frame;
        if (isReply) requests.delete(frame.opaque);
        else if (from === 'client') requests.set(frame.opaque, frame);

        const verdict = this.#judge({ frame, from, request });
        if (verdict === 'cut') {
          source.destroy();
          sink.destroy();
        } else if (verdict !== 'swallow') {
          const passed = verdict === 'pass' ? frame : verdict;
          sink.write(Buffer.concat([encodeFrameHead(passed), passed.body]));
        }
      }
    });
    if (this.#isStalled) source.pause();
  }

  #judge(passage: Passage): Verdict {
    for (const rule of this.#rules) {
      const verdict = rule(passage) ?? 'pass';
      if (verdict !== 'pass') return verdict;
    }
    return 'pass';
  }
}
