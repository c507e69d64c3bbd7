import { messageOf } from '../../model/errors.ts';
import { checkGroupName, checkTopicName, ownerOf } from '../../model/names.ts';
import { type google, v2 } from './generated/rocketmq.js';
import { Refusal } from './status.ts';

type Resource = v2.IResource | null | undefined;

/** The topic's name in the broker. */
export function topicOf(resource: Resource): string {
  return checked(nameOf(resource), checkTopicName, v2.Code.ILLEGAL_TOPIC);
}

/** The group's name in the broker. */
export function groupOf(resource: Resource): string {
  return checked(nameOf(resource), checkGroupName, v2.Code.ILLEGAL_CONSUMER_GROUP);
}

/** Of a duration or a timestamp. The client chooses it, so it may be negative or huge. */
export function millisecondsOf({ seconds, nanos }: google.protobuf.IDuration): number {
  return Number(seconds ?? 0) * 1000 + Math.trunc((nanos ?? 0) / 1e6);
}

/** A duration or a timestamp, which have the same fields. */
export function timeOf(milliseconds: number): google.protobuf.IDuration {
  const seconds = Math.floor(milliseconds / 1000);
  return { seconds, nanos: Math.floor((milliseconds - seconds * 1000) * 1e6) };
}

/** With its namespace where a remoting client puts it: `ns%orders`, and `%DLQ%ns%billing`. */
function nameOf(resource: Resource): string {
  const name = resource?.name ?? '';
  const namespace = resource?.resourceNamespace;
  const bare = ownerOf(name) ?? name;
  if (!namespace || !bare || bare.startsWith(`${namespace}%`)) return name;
  return `${name.slice(0, -bare.length)}${namespace}%${bare}`;
}

function checked(name: string, check: (name: string) => void, status: v2.Code): string {
  try {
    check(name);
    return name;
  } catch (error) {
    throw new Refusal(status, messageOf(error));
  }
}
