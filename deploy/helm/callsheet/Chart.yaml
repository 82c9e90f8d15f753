apiVersion: v2
name: callsheet
description: A callsheet scheduler and its workers
type: application
version: 0.2.0
appVersion: "0.2.0"
