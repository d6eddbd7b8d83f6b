#!/bin/sh
# Makes throwaway certificates in the current folder, for the tests of kubeconfigs and database URLs. Needs OpenSSL 3.0.
set -e
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=test-ca -keyout ca.key -out ca.crt
# Signed without extensions, so X.509 v1. OpenSSL 3.2 and later make v3 here.
for name in localhost admin; do
  openssl req -new -newkey rsa:2048 -nodes -subj /CN=$name -keyout v1-$name.key -out v1-$name.csr
  openssl x509 -req -in v1-$name.csr -CA ca.crt -CAkey ca.key -set_serial 2 -days 30 -out v1-$name.crt
done
# Self-signed with OpenSSL's defaults, so CA:TRUE.
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout self.key -out self.crt
