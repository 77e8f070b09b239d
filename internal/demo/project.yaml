version: 1
project: {slug: support-desk, name: Support desk}
accessScopes:
  - {slug: acme, name: Acme}
  - {slug: globex, name: Globex}
apps:
  - slug: chat
    name: Chat
    topics: [messages, typing]
    topicConfigs:
      messages:
        history: {maxAge: 1h, maxMessages: 200}
    rooms:
      - {slug: general, name: General}
