apiVersion: v1
entries:
  other: [{version: 1.0.0, urls: [other.tgz], maintainers: &people [{name: a}]}]
  demo:
    - version: "1.2.3"
      digest: 0123abcd
      description: |
        Several lines.
      maintainers: *people
      urls:
        - https://example.org/demo-1.2.3.tgz
