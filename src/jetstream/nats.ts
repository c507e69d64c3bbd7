import { readFile } from 'node:fs/promises';
import { checkServerIdentity } from 'node:tls';
import {
  DiscardPolicy,
  JetStreamApiError,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
  RetentionPolicy,
  StorageType,
  type StreamConfig,
} from '@nats-io/jetstream';
import {
  AuthorizationError,
  connect,
  credsAuthenticator,
  type MsgHdrs,
  type NatsConnection,
  PermissionViolationError,
} from '@nats-io/transport-node';
import { parseAddress } from '../model/address.ts';
import { messageOf, OrderMqError } from '../model/errors.ts';
import { KIB, MIB } from '../model/limits.ts';

export interface NatsSettings {
  readonly nats: string;
  readonly natsReplicas: number;
  readonly natsUser?: string | undefined;
  readonly natsPassword?: string | undefined;
  readonly natsToken?: string | undefined;
  readonly natsCredentialsFile?: string | undefined;
  readonly natsCaFile?: string | undefined;
  readonly natsCertFile?: string | undefined;
  readonly natsKeyFile?: string | undefined;
}

export interface StreamMessage {
  readonly sequence: number;
  readonly headers: MsgHdrs;
  readonly payload: Buffer;
}

/** Older ones have let several writers win one compare-and-set, and have lost acknowledged writes. */
const VERSION_MIN = [2, 14] as const;
const REQUEST_TIMEOUT_MS = 2000;
const HEADER_ROOM_BYTES = KIB;
const PAGE = { batch: 1024, max_bytes: 8 * MIB };
const ApiCode = { streamNotFound: 10_059, noReplicasAlone: 10_074 } as const;

/** The connection to NATS. It reconnects for ever, and only to the servers that were named. */
export class Nats {
  readonly connection: NatsConnection;
  readonly client: JetStreamClient;
  readonly manager: JetStreamManager;
  readonly replicas: number;

  private constructor(connection: NatsConnection, manager: JetStreamManager, replicas: number) {
    this.connection = connection;
    this.manager = manager;
    this.client = manager.jetstream();
    this.replicas = replicas;
  }

  static async connect(settings: NatsSettings): Promise<Nats> {
    const connection = await openConnection(settings);
    const version = connection.info?.version ?? 'unknown';
    const [major = 0, minor = 0] = version.split('.').map(Number);
    if (!(major > VERSION_MIN[0] || (major === VERSION_MIN[0] && minor >= VERSION_MIN[1]))) {
      await connection.close();
      const problem = `nats-server ${version} is too old: a cluster needs ${VERSION_MIN.join('.')} or newer`;
      throw new OrderMqError('UNSUPPORTED', problem);
    }
    if (!connection.info?.jetstream) {
      await connection.close();
      throw new OrderMqError('UNSUPPORTED', 'The nats-server has JetStream switched off');
    }
    const manager = await jetstreamManager(connection, { timeout: REQUEST_TIMEOUT_MS, checkAPI: false });
    return new Nats(connection, manager, settings.natsReplicas);
  }

  /** The most that one message may carry. */
  get chunkBytes(): number {
    return Math.min(this.connection.info?.max_payload ?? MIB, MIB) - HEADER_ROOM_BYTES;
  }

  /** Creates a stream that keeps everything until it is purged, or checks that the existing one does. */
  async ensureStream(name: string, subject: string): Promise<void> {
    const { streams } = this.manager;
    const { config } = await asking(`open the stream ${name}`, () =>
      streams.info(name).catch((error: unknown) => {
        if (!hasApiCode(error, ApiCode.streamNotFound)) throw error;
        return streams.add({
          name,
          subjects: [subject],
          num_replicas: this.replicas,
          storage: StorageType.File,
          discard: DiscardPolicy.New,
          allow_direct: true,
          deny_delete: true,
        });
      }),
    );
    this.checkStream(config, { max_msgs_per_subject: -1, discard: DiscardPolicy.New, allow_direct: true });
  }

  /** Refuses a stream that was made or changed so that it could lose what it has acknowledged. */
  checkStream(config: StreamConfig, particular: Partial<StreamConfig>): void {
    const needed = {
      storage: StorageType.File,
      retention: RetentionPolicy.Limits,
      max_age: 0,
      persist_mode: 'default',
      num_replicas: Math.max(config.num_replicas, this.replicas),
      ...particular,
    };
    const found: Record<string, unknown> = { ...config, persist_mode: config.persist_mode ?? 'default' };
    for (const [setting, value] of Object.entries(needed)) {
      if (found[setting] === value) continue;
      const problem = `has ${setting} ${JSON.stringify(found[setting])}, and needs ${JSON.stringify(value)}`;
      throw new OrderMqError('INVALID_ARGUMENT', `The NATS stream ${config.name} ${problem}`);
    }
  }

  /** Some of the messages from `sequence` on. Any replica may answer, so none does not mean that there are none. */
  readPage(stream: string, subject: string, sequence: number): Promise<StreamMessage[]> {
    return asking(`read the stream ${stream}`, async () => {
      // The library's own batch read waits for ever if the server dies in the middle of it.
      const answers = await this.connection.requestMany(
        `$JS.API.DIRECT.GET.${stream}`,
        JSON.stringify({ seq: sequence, next_by_subj: subject, ...PAGE }),
        { strategy: 'stall', stall: REQUEST_TIMEOUT_MS, maxWait: REQUEST_TIMEOUT_MS },
      );
      const messages: StreamMessage[] = [];
      for await (const { headers, data } of answers) {
        if (!headers || headers.code !== 0) return messages;
        messages.push({ sequence: Number(headers.last('Nats-Sequence')), headers, payload: toBuffer(data) });
      }
      if (messages.length === 0) throw new Error('timeout');
      return messages;
    });
  }
}

async function openConnection(settings: NatsSettings): Promise<NatsConnection> {
  const { natsCaFile: caFile, natsCertFile: certFile, natsKeyFile: keyFile, natsCredentialsFile } = settings;
  const servers = settings.nats.split(',').map((url) => url.trim());
  const wantsTls =
    servers.some((url) => url.startsWith('tls://')) || (caFile ?? certFile ?? keyFile) !== undefined;
  const tls = { caFile, certFile, keyFile, checkServerIdentity: identityCheckFor(servers) };
  try {
    return await connect({
      servers,
      name: 'ordermq',
      user: settings.natsUser,
      pass: settings.natsPassword,
      token: settings.natsToken,
      authenticator: natsCredentialsFile
        ? credsAuthenticator(await readFile(natsCredentialsFile))
        : undefined,
      tls: wantsTls ? tls : undefined,
      ignoreClusterUpdates: true,
      ignoreAuthErrorAbort: true,
      maxReconnectAttempts: -1,
      reconnectTimeWait: 200,
      reconnectJitterTLS: 100,
      pingInterval: 1000,
      maxPingOut: 3,
      timeout: 3000,
      noAsyncTraces: true,
    });
  } catch (cause) {
    const code = cause instanceof AuthorizationError ? 'ACCESS_DENIED' : 'UNAVAILABLE';
    const problem = `Cannot connect to NATS at ${settings.nats}: ${messageOf(cause)}`;
    throw new OrderMqError(code, problem, { cause });
  }
}

/**
 * The library checks a server that is named by its IP address against "localhost", and does not say which one it
 * has dialled. They are all trusted alike, so a certificate for any of them will do.
 */
function identityCheckFor(servers: string[]): typeof checkServerIdentity {
  const hosts = servers.map((url) => parseAddress(url.replace(/^\w+:\/\//, '')).host);
  return (_, certificate) => {
    const mismatches = hosts.map((host) => checkServerIdentity(host, certificate));
    return mismatches.includes(undefined) ? undefined : mismatches[0];
  };
}

/** Makes a failure of NATS ours: `UNAVAILABLE`, unless trying again cannot help. */
export async function asking<T>(purpose: string, ask: () => Promise<T>): Promise<T> {
  try {
    return await ask();
  } catch (cause) {
    throw toNatsError(purpose, cause);
  }
}

export function toNatsError(purpose: string, cause: unknown): OrderMqError {
  if (cause instanceof OrderMqError) return cause;
  const problem = `NATS failed to ${purpose}: ${messageOf(cause)}`;
  if (hasApiCode(cause, ApiCode.noReplicasAlone)) {
    return new OrderMqError('UNSUPPORTED', `${problem}. Run three servers, or set natsReplicas to 1`, {
      cause,
    });
  }
  const isDenied = [cause, (cause as Error).cause].some((error) => error instanceof PermissionViolationError);
  return new OrderMqError(isDenied ? 'ACCESS_DENIED' : 'UNAVAILABLE', problem, { cause });
}

export function hasApiCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof JetStreamApiError && codes.includes(error.code);
}

function toBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
