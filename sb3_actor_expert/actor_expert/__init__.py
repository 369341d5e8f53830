from sb3_actor_expert.actor_expert.actor import Actor
from sb3_actor_expert.actor_expert.actor_expert import ActorExpert
from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy, CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_actor_expert.common.expert import Expert

__all__ = ["Actor", "ActorExpert", "ActorExpertPolicy", "CnnPolicy", "Expert", "MlpPolicy", "MultiInputPolicy"]
