"""One client of PyPI's `rocketmq`, which wraps the C++ client. support/python.ts describes the commands."""

import json
import os
import socket
import sys

# The client looks up the host's name as it loads. This one is never asked of a DNS server.
socket.sethostname("localhost")

from rocketmq.client import Message, Producer, PullConsumer, PushConsumer, RecvMessage
from rocketmq.ffi import MessageModel

CONSUME_SUCCESS, RECONSUME_LATER = 0, 1


def emit(event):
    # One write, since callbacks come on several threads.
    os.write(1, (json.dumps(event) + "\n").encode())


def start(client, plan):
    client.set_namesrv_addr(plan["nameServer"])
    if "credentials" in plan:
        client.set_session_credentials(plan["credentials"]["accessKey"], plan["credentials"]["secretKey"], "")
    client.start()


def describe(message):
    return {
        "body": message.body.decode(),
        "tag": message.tags.decode(),
        "queueId": message.queue_id,
        "retries": message.reconsume_times,
    }


def produce(plan):
    def message_of(body, send):
        message = Message(plan["topic"])
        message.set_body(body)
        if "tag" in send:
            message.set_tags(send["tag"])
        if "delayLevel" in send:
            message.set_delay_time_level(send["delayLevel"])
        return message

    producer = Producer("producers", timeout=20_000)
    start(producer, plan)
    for send in plan["sends"]:
        if "batch" in send:
            emit(producer.send_batch([message_of(body, send) for body in send["batch"]]).status.name)
        elif "orderId" in send:
            emit(producer.send_orderly(message_of(send["body"], send), send["orderId"]).status.name)
        elif send.get("oneway"):
            producer.send_oneway(message_of(send["body"], send))
        else:
            emit(producer.send_sync(message_of(send["body"], send)).status.name)
    producer.shutdown()


def consume(plan):
    to_fail = set(plan.get("failOnce", []))

    def handle(_, message):
        event = describe(RecvMessage(message))
        emit(event)
        if event["body"] in to_fail:
            to_fail.remove(event["body"])
            return RECONSUME_LATER
        return CONSUME_SUCCESS

    model = MessageModel.BROADCASTING if plan.get("broadcasting") else MessageModel.CLUSTERING
    consumer = PushConsumer(plan["group"], orderly=plan.get("orderly", False), message_model=model)
    consumer.subscribe(plan["topic"], None, plan.get("tags", "*"))
    # The wrapper's own callback reports a failure by raising through ctypes, which leaves the status to chance.
    consumer._register_callback(handle)
    start(consumer, plan)
    sys.stdin.readline()
    consumer.shutdown()


def pull(plan):
    consumer = PullConsumer(plan["group"])
    start(consumer, plan)
    for message in consumer.pull(plan["topic"], plan.get("tags", "*")):
        emit(describe(message))
    consumer.shutdown()


{"produce": produce, "consume": consume, "pull": pull}[sys.argv[1]](json.loads(sys.argv[2]))
# The wrapper's destructors shut each client down a second time.
os._exit(0)
