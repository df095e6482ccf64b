#!/bin/sh
# Stores and searches with JSON over HTTP. Every unary call is POST /nearfold.v1.SERVICE/METHOD.
set -eu

call() {
    curl --silent --show-error --fail-with-body --write-out '\n' \
        --noproxy "localhost,127.0.0.1,::1,${no_proxy:-${NO_PROXY:-}}" \
        -H "Authorization: Bearer ${NEARFOLD_API_KEY:-}" -H 'Content-Type: application/json' \
        -d "$2" "http://${NEARFOLD_HTTP:-127.0.0.1:7451}/nearfold.v1.$1"
}

call CollectionService/CreateCollection '{
    "name": "curl-towns", "settings": {"dim": 2, "metric": "METRIC_L2"}}'
trap 'call CollectionService/DropCollection "{\"collection\": \"curl-towns\"}"' EXIT

call ItemService/Upsert '{"collection": "curl-towns", "items": {
    "ids": ["Lyon", "Geneva", "Turin"],
    "vectors": {"rows": [{"values": [45.8, 4.8]}, {"values": [46.2, 6.1]}, {"values": [45.1, 7.7]}]},
    "payloads": ["{\"euro\": true}", "{\"euro\": false}", "{\"euro\": true}"]}}'

# The nearest two among those that pass a filter.
call SearchService/Search '{"collection": "curl-towns", "vector": {"values": [45.9, 6.1]},
    "options": {"k": 2, "filter": {"field": "euro", "equals": {"boolean": true}}}}'

# With marks, a plain search ranks as a session would, and the server keeps nothing.
call SearchService/Search '{"collection": "curl-towns", "like": "Geneva",
    "irrelevant": [{"id": "Lyon"}]}'
