"""Container images that are known to run no numerical library."""

import re

_SUPPORTING = re.compile(
    r"nginx|httpd|caddy|traefik|haproxy|envoy|redis|valkey|memcached|postgres|mysql|mariadb|mongo"
    r"|rabbitmq|kafka|zookeeper|minio|elasticsearch|prometheus|grafana|fluent|busybox"
    r"|proxy|exporter|collector|^(node|bun|deno|ruby|php)$"
)


def may_compute(image: str) -> bool:
    """Going by the last part of its name, such as "redis" in "library/redis:7"."""
    return not _SUPPORTING.search(re.split("[:@]", image.rpartition("/")[2])[0])
