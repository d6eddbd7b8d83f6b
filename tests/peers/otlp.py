"""Reads a request for logs with OpenTelemetry's own classes, and prints it as JSON. With a count, it writes the answer
that rejects so many records instead, in hex."""

import sys

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse

if len(sys.argv) > 1:
    response = ExportLogsServiceResponse()
    response.partial_success.rejected_log_records = int(sys.argv[1])
    response.partial_success.error_message = "too old"
    print(response.SerializeToString().hex())
else:
    request = ExportLogsServiceRequest.FromString(sys.stdin.buffer.read())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "it has fields that the protocol lacks"
    print(MessageToJson(request))
