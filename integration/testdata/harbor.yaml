version: 1
project: {name: Harbor}
accessScopes:
  - {slug: east, name: East quay}
  - {slug: west, name: West quay}
apps:
  - slug: dock
    name: Dock
    topics: [calls, log]
    topicConfigs:
      log: {history: {}}
    rooms: [{slug: crane, name: Crane}]
    lobbies: [{slug: tower, name: Tower, rooms: [crane]}]
  - slug: office
    name: Office
    topics: [calls]
    rooms: [{slug: desk, name: Desk}]
actors:
  - {ref: edda, name: Edda, actorType: user, scopeSlug: east}
  - {ref: emil, name: Emil, actorType: user, scopeSlug: east}
  - {ref: wanda, name: Wanda, actorType: user, scopeSlug: west}
  - {ref: pilot, name: Pilot, actorType: user}
