import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { type Logger, pino } from 'pino';
import { formatAddress, parseAddress } from '../protocol/address.ts';
import { messageOf, OrderMqError } from '../protocol/errors.ts';
import { DataFolder } from '../store/data-folder.ts';
import { localDisk } from '../store/local-disk.ts';
import { Store } from '../store/store.ts';
import { HANDLERS } from './handlers.ts';
import { dispatch } from './network/dispatch.ts';
import { Exchange } from './network/exchange.ts';
import { Listener } from './network/listener.ts';
import type { Peer } from './network/peer.ts';
import { type BrokerOptions, type Settings, toSettings } from './settings.ts';
import { breathe } from './shard/job.ts';
import { RunningClock } from './shard/running-clock.ts';
import { replayState, Shard } from './shard/shard.ts';

export interface Broker extends AsyncDisposable {
  /** `host:port`, to give clients as their `nameServer`. */
  readonly address: string;
  /** Resolves once it has stopped: with the error, if it stopped itself because its storage failed. */
  readonly closed: Promise<OrderMqError | undefined>;
  /** Answers the requests that are under way, makes everything durable, and frees the port and the folder. */
  close(): Promise<void>;
}

const SHARD_NAME = 'broker-a';
const LOOPBACK_FOR: Readonly<Record<string, string>> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

/** Starts a broker in this process. It is ready when the promise resolves. */
export async function startBroker(options: BrokerOptions = {}): Promise<Broker> {
  const settings = toSettings(options);
  const logger = pino({ level: settings.logLevel, base: null }, process.stderr);
  const undoSteps: (() => Promise<void>)[] = [];
  const closed = new Closing(undoSteps, logger);
  try {
    const address = await start(settings, logger, undoSteps, (error) => void closed.begin(error));
    const close = (): Promise<void> => closed.begin();
    return { address, closed: closed.outcome, close, [Symbol.asyncDispose]: close };
  } catch (cause) {
    await closed.begin();
    if (cause instanceof OrderMqError) throw cause;
    throw new OrderMqError('STORAGE_FAILED', `Cannot use the data folder: ${messageOf(cause)}`, { cause });
  }
}

/** Each part that is started adds the way to stop it to `undoSteps`. */
async function start(
  settings: Settings,
  logger: Logger,
  undoSteps: (() => Promise<void>)[],
  onFailure: (error: OrderMqError) => void,
): Promise<string> {
  const dataDir = resolve(settings.dataDir ?? (await mkdtemp(join(tmpdir(), 'ordermq-'))));
  if (settings.dataDir === undefined) undoSteps.push(() => rm(dataDir, { recursive: true, force: true }));
  const folder = await DataFolder.open(localDisk, dataDir);
  undoSteps.push(folder.close);
  const store = await Store.open(folder, { ...settings, reporter: logger });
  undoSteps.push(() => store.close());

  const clock = new RunningClock();
  const shard = new Shard({
    name: SHARD_NAME,
    state: await replayState(store, clock, settings),
    store,
    journal: store,
    clock,
    settings,
    logger,
    prompt: (link, group) => (link as Peer).promptRebalance(group),
    onFailure,
  });
  await shard.start();
  const listener = new Listener(
    {
      clock,
      advertise: settings.advertise === undefined ? undefined : parseAddress(settings.advertise),
      onRequest: (request, peer) => dispatch(HANDLERS, new Exchange(request, peer, shard)),
      onClose: (peer, error) => {
        if (error) logger.warn({ client: peer.address }, `Closed a connection. ${messageOf(error)}`);
        shard.signals.signal(peer);
      },
    },
    (error) => logger.warn(`Refused a connection: ${error.message}`),
  );
  undoSteps.push(async () => {
    store.giveUpWaiting();
    // A failure of the log reaches `onFailure`.
    const lastAnswers = shard
      .stop()
      .then(() => shard.log.durable())
      .then(breathe, () => {});
    await listener.close(lastAnswers);
    await shard.log.close().catch(() => {});
  });

  const { host, port } = await listener.listen({ host: settings.host, port: settings.port });
  const address = formatAddress({ host: LOOPBACK_FOR[host] ?? host, port });
  logger.info({ address, dataDir, flush: settings.flush }, 'The broker is ready');
  return address;
}

/** Stops the broker's parts once, the last started first, whichever of them fail. */
class Closing {
  readonly outcome: Promise<OrderMqError | undefined>;
  readonly #undoSteps: (() => Promise<void>)[];
  readonly #logger: Logger;
  #announce!: (failure: OrderMqError | undefined) => void;
  #failure: OrderMqError | undefined;
  #done: Promise<void> | undefined;

  constructor(undoSteps: (() => Promise<void>)[], logger: Logger) {
    this.#undoSteps = undoSteps;
    this.#logger = logger;
    this.outcome = new Promise((resolve) => (this.#announce = resolve));
  }

  begin(failure?: OrderMqError): Promise<void> {
    if (failure) this.#fail(failure);
    return (this.#done ??= this.#undo());
  }

  async #undo(): Promise<void> {
    for (const step of this.#undoSteps.reverse()) {
      await step().catch((cause: unknown) => {
        this.#fail(new OrderMqError('STORAGE_FAILED', `Closing failed: ${messageOf(cause)}`, { cause }));
      });
    }
    this.#announce(this.#failure);
  }

  #fail(failure: OrderMqError): void {
    this.#logger.error({ err: failure }, 'The broker is stopping, because its storage failed');
    this.#failure ??= failure;
  }
}
