apiVersion: 1
providers:
  - name: surprise-stream
    type: file
    options:
      path: /etc/dashboards
