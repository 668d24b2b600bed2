apiVersion: v2
name: streamrec
description: A real-time recommendation worker, with its trainer and API.
version: 0.1.0
appVersion: 0.1.0
