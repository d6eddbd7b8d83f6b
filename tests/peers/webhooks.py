"""Checks deliveries, one a line, with the reference libraries of Standard Webhooks and CloudEvents."""

import json
import sys

from cloudevents.core.formats.json import JSONFormat
from standardwebhooks import Webhook

webhooks = [Webhook(key) for key in sys.argv[1:]]
accepted = 0
for line in sys.stdin:
    delivery = json.loads(line)
    for webhook in webhooks:
        body = webhook.verify(delivery["body"], delivery["headers"])
    if "cloudevents" in delivery["headers"]["content-type"]:
        for event in body:
            print(JSONFormat().read(None, json.dumps(event)).get_type())
    accepted += 1
print(accepted)
