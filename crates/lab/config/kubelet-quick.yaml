nodeLeaseDurationSeconds: 10
nodeStatusUpdateFrequency: 3s
nodeStatusReportFrequency: 5m
featureGates:
  KubeletCrashLoopBackOffMax: true
crashLoopBackOff:
  maxContainerRestartPeriod: 5s
