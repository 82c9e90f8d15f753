apiVersion: v2
name: callsheet
description: A callsheet scheduler and its workers
type: application
version: 0.1.0
appVersion: "0.1.0"
