"""Python's gRPC clients under a test's control. support/grpc-clients.ts describes each command."""

import json
import os
import sys
import threading
import traceback
import uuid
from concurrent.futures import Future

from rocketmq import (ClientConfiguration, ConsumeResult, Credentials, FilterExpression, Message, MessageListener,
                      Producer, PushConsumer, SimpleConsumer, TransactionChecker, TransactionResolution)
from rocketmq.grpc_protocol import FilterType

clients = {}
questions = {}
received = {}  # By the consumer's name and the message's id.
printing = threading.Lock()


def emit(**value):
    with printing:
        print(json.dumps(value))


def describe(message):
    fields = {
        "id": message.message_id,
        "body": message.body.decode(),
        "key": message.message_group or None,
        "tag": message.tag or None,
        "properties": dict(message.properties),
        "attempt": message.delivery_attempt,
    }
    return {name: value for name, value in fields.items() if value is not None}


class Asker(MessageListener, TransactionChecker):
    def __init__(self, channel):
        self.channel = channel

    def ask(self, message):
        ticket = str(uuid.uuid4())
        reply = questions[ticket] = Future()
        emit(channel=self.channel, event={"ticket": ticket, "message": describe(message)})
        return reply.result().upper()

    def consume(self, message):
        return ConsumeResult[self.ask(message)]

    def check(self, message):
        return getattr(TransactionResolution, self.ask(message), TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED)


def configuration(plan):
    credentials = plan.get("credentials", {})
    return ClientConfiguration(plan["endpoints"], Credentials(credentials.get("accessKey"), credentials.get("secretKey")))


def subscriptions(plan):
    return {plan["topic"]: FilterExpression(plan["filter"], FilterType.SQL if plan["isSql"] else FilterType.TAG)}


def start(plan, client):
    client.startup()
    clients[plan["name"]] = client


def send(plan, producer):
    message = Message()
    message.topic = plan["topic"]
    message.body = plan["body"].encode()
    if "key" in plan:
        message.message_group = plan["key"]
    if "tag" in plan:
        message.tag = plan["tag"]
    if "deliverAtMs" in plan:
        message.delivery_timestamp = plan["deliverAtMs"] // 1000
    for name, value in plan["properties"].items():
        message.add_property(name, value)

    ending = plan.get("transaction")
    transaction = ending and producer.begin_transaction()
    receipt = producer.send(message, transaction)
    if ending in ("commit", "rollback"):
        getattr(transaction, ending)()
    return {"id": receipt.message_id, "recallHandle": receipt.recall_handle}


def receive(plan, consumer):
    messages = consumer.receive(plan["max"], plan["invisibleMs"] // 1000) or []
    received.update({(plan["name"], message.message_id): message for message in messages})
    return [describe(message) for message in messages]


COMMANDS = {
    "startProducer": lambda plan, _: start(plan, Producer(configuration(plan), [plan["topic"]], Asker(plan["name"]))),
    "startPushConsumer": lambda plan, _: start(
        plan, PushConsumer(configuration(plan), plan["group"], Asker(plan["name"]), subscriptions(plan))),
    "startSimpleConsumer": lambda plan, _: start(
        plan, SimpleConsumer(configuration(plan), plan["group"], subscriptions(plan), plan["awaitMs"] // 1000)),
    "send": send,
    "recall": lambda plan, producer: producer.recall_message(plan["topic"], plan["handle"]),
    "receive": receive,
    "ack": lambda plan, consumer: consumer.ack(received[plan["name"], plan["id"]]),
    "changeInvisible": lambda plan, consumer: consumer.change_invisible_duration(
        received[plan["name"], plan["id"]], plan["invisibleMs"] // 1000),
    "answer": lambda plan, _: questions.pop(plan["ticket"]).set_result(plan["answer"]),
    "close": lambda _, client: client.shutdown(),
}


def serve(request):
    plan = request["arguments"]
    try:
        emit(id=request["id"], result=COMMANDS[request["command"]](plan, clients.get(plan.get("name"))))
    except Exception:
        emit(id=request["id"], error=traceback.format_exc())


for line in sys.stdin:
    threading.Thread(target=serve, args=[json.loads(line)]).start()
os._exit(0)
