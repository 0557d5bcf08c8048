# The gateway as a sidecar. The service reaches only the gateway, which reaches the agent on loopback.
#
#   kubectl create secret generic a2a-cache --from-literal=url=redis://… --from-literal=admin-token=…
#   envsubst < deploy/kubernetes.yaml | kubectl apply -f -     # with AGENT_IMAGE, GATEWAY_IMAGE and GIT_SHA set

apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 2
  selector:
    matchLabels: { app: agent }
  template:
    metadata:
      labels: { app: agent }
    spec:
      # Longer than the pause before the stop and the gateway's --drain together.
      terminationGracePeriodSeconds: 40
      initContainers:
        # With this restart policy it is stopped last, so it answers while the gateway drains.
        - name: agent
          image: ${AGENT_IMAGE}
          restartPolicy: Always
      containers:
        - name: gateway
          image: ${GATEWAY_IMAGE}
          # This is a dry run. Add the flags that its report names.
          args:
            - gateway
            - --upstream=http://127.0.0.1:9999
            - --agent=agent
            - --key-version=${GIT_SHA}
            - --json
          env:
            - name: A2A_CACHE_URL
              valueFrom:
                secretKeyRef: { name: a2a-cache, key: url }
            - name: A2A_CACHE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: a2a-cache, key: admin-token }
          ports:
            - { name: a2a, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /health, port: admin }
          readinessProbe:
            httpGet: { path: /ready, port: admin }
          lifecycle:
            # Lets the service stop sending first.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 640Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector: { app: agent }
  ports:
    - { name: a2a, port: 80, targetPort: a2a }
