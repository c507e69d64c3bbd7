import { X509Certificate } from 'node:crypto';
import type { Socket } from 'node:net';
import { checkServerIdentity, type ConnectionOptions, createSecureContext, rootCertificates } from 'node:tls';
import type { HttpBindings } from '@hono/node-server';
import type { Context } from 'hono';
import { auth } from 'hono/utils/basic-auth';
import type { Logger } from 'pino';
import { Admin } from '../../client/admin/admin.ts';
import type { AdminOptions } from '../../client/admin/options.ts';
import { formatAddress, parseAddress } from '../../model/address.ts';
import { OrderMqError } from '../../model/errors.ts';
import { type Access, FULL_ACCESS } from '../security/access.ts';
import { Accounts } from '../security/accounts.ts';
import type { Tls } from '../security/tls.ts';
import type { Settings } from '../settings.ts';

export interface Caller {
  readonly access: Access;
  readonly credentials?: AdminOptions['credentials'];
}

const ADMIN_TIMEOUT_MS = 5000;

/** Tells who is asking, and keeps for each account a client that signs as that account. */
export class Callers {
  readonly #accounts: Accounts | undefined;
  readonly #advertised: string | undefined;
  readonly #tls: ConnectionOptions | undefined;
  readonly #admins = new Map<Access, Admin>();
  readonly #logger: Logger;
  /** A scraper may retry for ever, so a connection gets one line in the log. */
  readonly #reported = new WeakSet<Socket>();
  #isClosed = false;

  constructor({ accounts, advertise }: Settings, tls: Tls | undefined, logger: Logger) {
    this.#logger = logger;
    this.#advertised = advertise && formatAddress(parseAddress(advertise));
    this.#tls = tls && trusting(tls);
    this.#accounts = accounts && new Accounts(accounts);
  }

  /** By HTTP Basic: the access key and the secret key. Without accounts, everyone may do everything. */
  identify({ req, env }: Context): Caller | undefined {
    if (!this.#accounts) return { access: FULL_ACCESS };
    const { username: accessKey = '', password: secretKey = '' } = auth(req.raw) ?? {};
    const access = this.#accounts.authenticate(accessKey, secretKey);
    // Asking with none is how the console learns that it needs a log-in.
    if (!access && req.header('authorization')) this.#reportDenial((env as HttpBindings).incoming.socket);
    return access && { access, credentials: { accessKey, secretKey } };
  }

  adminOf({ access, credentials }: Caller, nameServer: string): Admin {
    if (this.#isClosed) throw new OrderMqError('CLOSED', 'The broker is stopping');
    if (!this.#admins.has(access)) {
      // The advertised address may lead here only from outside, as a container's published port does.
      const redirect = (address: string): string => (address === this.#advertised ? nameServer : address);
      const options = { nameServer, credentials, tls: this.#tls, timeoutMs: ADMIN_TIMEOUT_MS, redirect };
      this.#admins.set(access, new Admin(options));
    }
    return this.#admins.get(access)!;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#admins.values()].map((admin) => admin.close()));
  }

  #reportDenial(socket: Socket): void {
    if (this.#reported.has(socket)) return;
    this.#reported.add(socket);
    const client = formatAddress({ host: socket.remoteAddress ?? '', port: socket.remotePort ?? 0 });
    this.#logger.warn({ client }, 'Denied an HTTP request. The access key or the secret key is wrong');
  }
}

/** Our own certificate, at any address. Another must name its node, and come from our authority or a public one. */
function trusting({ cert }: Tls): ConnectionOptions {
  const { fingerprint256 } = new X509Certificate(cert);
  return {
    secureContext: createSecureContext({ ca: [cert, ...rootCertificates], allowPartialTrustChain: true }),
    checkServerIdentity: (host, peer) =>
      peer.fingerprint256 === fingerprint256 ? undefined : checkServerIdentity(host, peer),
  };
}
